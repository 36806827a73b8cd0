//! Groups small files, so that they share the round trips, threads and syncs that a large file has to itself.

use chunkmill_dfs_client::Pack;

/// Small enough that several batches are under way at once, and large enough to hide the cost of each.
const BATCH_BYTES: u64 = 16 << 20;

/// One large file, or some small ones in their order.
pub struct FileBatch<T> {
    pub files: Vec<T>,
    pub bytes: u64,
}

/// `measure` gives a file's size and the length of its path. Large files come first, so that none is left to end alone.
pub fn group<T>(files: impl IntoIterator<Item = T>, measure: impl Fn(&T) -> (u64, usize)) -> Vec<FileBatch<T>> {
    let (mut large, mut small, mut path_bytes) = (Vec::new(), Vec::<FileBatch<T>>::new(), 0);
    for file in files {
        let (bytes, path) = measure(&file);
        match small.last_mut() {
            _ if bytes >= Pack::SMALL_FILE_BYTES => large.push(FileBatch { files: vec![file], bytes }),
            Some(batch)
                if batch.files.len() < Pack::MAX_FILES
                    && batch.bytes + bytes <= BATCH_BYTES
                    && path_bytes + path <= Pack::MAX_PATH_BYTES =>
            {
                batch.files.push(file);
                (batch.bytes, path_bytes) = (batch.bytes + bytes, path_bytes + path);
            }
            _ => {
                small.push(FileBatch { files: vec![file], bytes });
                path_bytes = path;
            }
        }
    }
    large.into_iter().chain(small).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_bounded_in_files_bytes_and_paths_and_a_large_file_goes_alone() {
        let counts = |files: &[(u64, usize)]| -> Vec<usize> {
            group(files, |file| **file).iter().map(|batch| batch.files.len()).collect()
        };
        assert_eq!(counts(&[(0, 9); 5000]), [4096, 904]);
        assert_eq!(counts(&[(512 << 10, 9); 40]), [32, 8]);
        assert_eq!(counts(&[(1, 4096); 1030]), [1024, 6]);
        assert_eq!(counts(&[(1, 9), (u64::MAX, 9), (1, 9), (1 << 20, 9)]), [1, 1, 2]);
    }
}
