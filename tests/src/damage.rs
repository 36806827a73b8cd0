//! Damages a file as a failing disk would.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A kind of damage. The number is its position, as a percentage of the file's length from 0 to 99.
#[derive(Clone, Copy, Debug)]
pub enum Damage {
    /// One bit flips.
    Rot(u64),
    /// The rest of the file is lost.
    Cut(u64),
}

impl Damage {
    pub fn inflict(self, path: &Path) -> io::Result<()> {
        let file = File::options().read(true).write(true).open(path)?;
        let length = file.metadata()?.len();
        match self {
            Self::Cut(hundredths) => file.set_len(length * hundredths / 100),
            Self::Rot(hundredths) => {
                let (mut byte, offset) = ([0], length * hundredths / 100);
                file.read_exact_at(&mut byte, offset)?;
                file.write_all_at(&[byte[0] ^ 1], offset)
            }
        }
    }
}
