//! Cuts a job's files into splits. The result depends on the files and the options alone, never on where they lie.

use chunkmill_mapreduce_protocol::limits::MAX_TASK_FILES;
use chunkmill_mapreduce_state::{FileRange, JobFile, Split};
use chunkmill_state::PagedList;
use chunkmill_task::protocol::{Codec, Description, Splitting};
use xxhash_rust::xxh3::xxh3_64;

/// The compression ratio that is assumed for every compressed file.
const COMPRESSION_RATIO: u64 = 4;
/// Bounds the message that describes a split of many tiny files. Each file takes its path and a little more.
pub(super) const MAX_DESCRIPTION_BYTES: u64 = 4 << 20;
pub(super) const DESCRIPTION_BYTES_PER_FILE: u64 = 128;
/// What a file weighs beyond its bytes in the groups of an incremental job.
const FILE_OVERHEAD_BYTES: u64 = 1 << 10;
const MIN_INCREMENTAL_GROUPS: u64 = 100;
const BYTES_PER_REDUCER: u64 = 128 << 20;
const MAX_DEFAULT_REDUCERS: u64 = 4096;
const MIN_SPREAD_SPLIT_BYTES: u64 = 16 << 10;
const MIN_SPREAD_BYTES_PER_REDUCER: u64 = 256 << 10;
const SAMPLE_PIECE_BYTES: u64 = 64 << 10;

/// A guess from the name. Tasks go by the content, and read a compressed file of any other name in its first split.
pub fn is_compressed(file: &JobFile) -> bool {
    Codec::of_path(&file.path).is_some() || file.path.ends_with(".zip")
}

pub fn unpacked_bytes(file: &JobFile) -> u64 {
    file.bytes.saturating_mul(if is_compressed(file) { COMPRESSION_RATIO } else { 1 })
}

pub fn splitting(file: &JobFile, description: &Description) -> Splitting {
    if is_compressed(file) || file.path.ends_with(".tar") { Splitting::Never } else { description.splitting }
}

/// An upper bound on the number of splits that sizes alone make, cheap enough to check before cutting any.
pub fn count_cuts(files: &PagedList<JobFile>, description: &Description, split_bytes: u64) -> u64 {
    let splittable = files.iter().filter(|file| splitting(file, description) != Splitting::Never);
    splittable.map(|file| file.bytes / split_bytes).sum()
}

/// How much input a group of small files should hold in an incremental job, where a new file makes its whole group run
/// again. The groups get more numerous as well as larger with the number of files.
pub fn incremental_group_bytes(files: &PagedList<JobFile>, split_bytes: u64) -> u64 {
    let small = || files.iter().map(unpacked_bytes).filter(|&bytes| bytes <= split_bytes);
    let groups = MIN_INCREMENTAL_GROUPS.max(4 * (small().count() as u64).isqrt());
    (small().map(|bytes| bytes + FILE_OVERHEAD_BYTES).sum::<u64>() / groups).clamp(1, split_bytes)
}

/// `scanned` gives the cuts that a plan task found in the file with that index. `group_bytes` is present for an
/// incremental job.
pub fn cut<'a>(
    files: &PagedList<JobFile>,
    description: &Description,
    (split_bytes, group_bytes): (u64, Option<u64>),
    scanned: impl Fn(u32) -> Option<&'a [u64]>,
) -> Vec<Split> {
    let mut gatherer = SmallFileGrouper { split_bytes, group_bytes, splits: Vec::new(), open_weight: None };
    for (index, file) in files.iter().enumerate() {
        let whole = FileRange::whole(index, file);
        let cuts: Vec<u64> = match (scanned(whole.file), splitting(file, description)) {
            (Some(cuts), _) => cuts.to_vec(),
            (None, Splitting::Anywhere) => (1..file.bytes.div_ceil(split_bytes)).map(|n| n * split_bytes).collect(),
            (None, _) => Vec::new(),
        };
        if description.gather && scanned(whole.file).is_none() && cuts.is_empty() {
            gatherer.gather(whole, file);
            continue;
        }
        gatherer.open_weight = None;
        let starts = std::iter::once(0).chain(cuts.iter().copied());
        let ends = cuts.iter().copied().chain([file.bytes]);
        gatherer.splits.extend(starts.zip(ends).map(|(start, end)| vec![FileRange { start, end, ..whole }]));
    }
    gatherer.splits
}

struct SmallFileGrouper {
    split_bytes: u64,
    group_bytes: Option<u64>,
    splits: Vec<Split>,
    /// The weight of the last split, while it may take more files.
    open_weight: Option<u64>,
}

impl SmallFileGrouper {
    /// Adds a small file to the last split, or starts a new one. As in content-defined chunking, a hash of the file's
    /// path decides whether the split ends after it, with a chance in proportion to the file's weight. So a new file
    /// changes only the splits up to the next such boundary.
    fn gather(&mut self, slice: FileRange, file: &JobFile) {
        let most_files = MAX_DESCRIPTION_BYTES / (file.path.len() as u64 + DESCRIPTION_BYTES_PER_FILE);
        // So a map may write a side file for each of its files.
        let most_files = most_files.min(MAX_TASK_FILES as u64 - 1);
        let (mean, overhead) = self.group_bytes.map_or((self.split_bytes, 0), |mean| (mean, FILE_OVERHEAD_BYTES));
        let most = mean.saturating_mul(2).min(self.split_bytes);
        let weight = unpacked_bytes(file).saturating_add(overhead).max(most.div_ceil(most_files.max(1)));
        let total = match (self.open_weight, self.splits.last_mut()) {
            (Some(open), Some(split)) if open + weight <= most => {
                split.push(slice);
                open + weight
            }
            _ => {
                self.splits.push(vec![slice]);
                weight
            }
        };
        let ends_here = xxh3_64(file.path.as_bytes()) % mean < weight;
        self.open_weight = (!ends_here).then_some(total);
    }
}

/// A power of two, so that an input that grows slowly seldom changes it.
pub fn default_reducers(files: &PagedList<JobFile>) -> u32 {
    let bytes: u64 = files.iter().map(unpacked_bytes).sum();
    bytes.div_ceil(BYTES_PER_REDUCER).next_power_of_two().min(MAX_DEFAULT_REDUCERS) as u32
}

/// The split size and the number of reducers that spread an input over about so many tasks. It is for code that is
/// slow on each byte, and goes by the size alone so that the output is the same on any cluster.
pub fn spread(files: &PagedList<JobFile>, tasks: u32) -> (u64, u32) {
    let bytes: u64 = files.iter().map(unpacked_bytes).sum();
    let split_bytes = bytes.div_ceil(tasks.max(1).into()).next_power_of_two().max(MIN_SPREAD_SPLIT_BYTES);
    let reducers = bytes.div_ceil(MIN_SPREAD_BYTES_PER_REDUCER).next_power_of_two().min((tasks / 2).max(1).into());
    (split_bytes, reducers as u32)
}

/// Pieces at even distances through the input, from which range boundaries are chosen.
pub fn sample(files: &PagedList<JobFile>, description: &Description, reducers: u32) -> Vec<FileRange> {
    let total: u64 = files.iter().map(|file| file.bytes).sum();
    let count = (u64::from(reducers) * 8).clamp(128, 8192);
    let stride = total.div_ceil(count).max(1);
    let mut slices = Vec::new();
    let mut next = 0;
    for (index, file) in files.iter().enumerate() {
        let whole = FileRange::whole(index, file);
        let starts = (next..file.bytes).step_by(stride as usize);
        next = next + starts.clone().count() as u64 * stride - file.bytes;
        if splitting(file, description) == Splitting::Anywhere {
            let end = |start: u64| (start + SAMPLE_PIECE_BYTES.min(stride)).min(file.bytes);
            slices.extend(starts.map(|start| FileRange { start, end: end(start), ..whole }));
        } else {
            slices.extend(starts.take(1).map(|_| whole));
        }
    }
    slices
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text() -> Description {
        let (name, splitting) = (String::new(), Splitting::Anywhere);
        Description { name, default_reducers: None, ranged: false, splitting, gather: true, positional: false }
    }

    fn file(path: &str, bytes: u64) -> JobFile {
        JobFile { path: path.into(), bytes, ..JobFile::default() }
    }

    fn ranges(splits: &[Split]) -> Vec<Vec<(u32, u64, u64)>> {
        splits.iter().map(|split| split.iter().map(|s| (s.file, s.start, s.end)).collect()).collect()
    }

    #[test]
    fn large_files_are_cut_at_multiples_unless_compressed() {
        let files = PagedList::from_iter([file("/a", 250), file("/b.GZ", 250), file("/c", 200)]);
        let expected =
            [(0, 0, 100), (0, 100, 200), (0, 200, 250), (1, 0, 250), (2, 0, 100), (2, 100, 200)].map(|s| vec![s]);
        assert_eq!(ranges(&cut(&files, &text(), (100, None), |_| None)), expected);
    }

    #[test]
    fn scanned_cuts_are_kept_and_an_empty_file_is_still_read() {
        let description = Description { splitting: Splitting::ByScan, ..text() };
        let splits = cut(&PagedList::from_iter([file("/a", 250), file("/b", 0)]), &description, (100, None), |f| {
            (f == 0).then_some(&[117][..])
        });
        assert_eq!(ranges(&splits), [(0, 0, 117), (0, 117, 250), (1, 0, 0)].map(|s| vec![s]));
    }

    #[test]
    fn a_new_small_file_disturbs_only_its_neighbours() {
        let mut files: Vec<_> = (0..2000).map(|n| file(&format!("/logs/{n:04}"), 50_000)).collect();
        let paths = |files: &[JobFile]| -> Vec<Vec<String>> {
            let splits = cut(&files.iter().cloned().collect(), &text(), (1 << 20, None), |_| None);
            assert!(splits.iter().all(|split| split.iter().map(|s| s.bytes()).sum::<u64>() <= 1 << 20));
            splits.iter().map(|split| split.iter().map(|s| files[s.file as usize].path.clone()).collect()).collect()
        };
        let before = paths(&files);
        files.insert(11, file("/logs/0010a", 50_000));
        let after = paths(&files);
        assert_eq!(after.concat().len(), 2001);
        assert!(before.len() > 100 && before.len() < 250);
        assert!(after.iter().filter(|split| !before.contains(split)).count() <= 5);
    }

    #[test]
    fn in_an_incremental_job_a_new_file_shares_its_map_with_few_others() {
        for (count, most_rerun) in [(50, 1), (10_000, 200)] {
            let files = Vec::from_iter((0..count).map(|n| file(&format!("/logs/{n:05}"), 300)));
            let sizes = (64 << 20, Some(incremental_group_bytes(&files.iter().cloned().collect(), 64 << 20)));
            let groups = |files: &[JobFile]| -> std::collections::HashSet<Vec<String>> {
                let splits = cut(&files.iter().cloned().collect(), &text(), sizes, |_| None);
                splits.iter().map(|split| split.iter().map(|s| files[s.file as usize].path.clone()).collect()).collect()
            };
            let before = groups(&files);
            assert!(before.len() <= 600, "{}", before.len());
            for at in (0..count).step_by(count / 10) {
                let mut files = files.clone();
                files.insert(at + 1, file(&format!("/logs/{at:05}a"), 300));
                let rerun: usize = groups(&files).difference(&before).map(Vec::len).sum();
                assert!((1..=most_rerun).contains(&rerun), "{rerun} of {count}");
            }
        }
    }

    #[test]
    fn a_map_has_fewer_files_than_it_may_write() {
        // Files of one path all end a group or all do not.
        let splits = cut(&vec![file("/a", 1); 50_000].into_iter().collect(), &text(), (64 << 20, None), |_| None);
        assert!((MAX_TASK_FILES / 2..MAX_TASK_FILES).contains(&splits[0].len()), "{}", splits[0].len());
    }

    #[test]
    fn a_sample_is_spread_over_all_files() {
        let files = [file("/a", 32 << 20), file("/empty", 0), file("/b.gz", 16 << 20), file("/c", 16 << 20)];
        let slices = sample(&PagedList::from_iter(files), &text(), 4);
        let count = |index| slices.iter().filter(|slice| slice.file == index).count();
        assert_eq!([count(0), count(1), count(2), count(3)], [64, 0, 1, 32]);
    }
}
