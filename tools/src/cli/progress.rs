//! A progress bar on standard error, drawn only on a terminal and wiped when its work ends.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// Derefs to the bar, for `inc`, `set_message` and the like.
pub struct Progress(ProgressBar);

impl Progress {
    /// For a transfer of `total` bytes, if that is known.
    pub fn bytes(total: Option<u64>) -> Self {
        match total {
            Some(_) => Self::new(total, "{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left  {wide_msg}"),
            None => Self::new(total, "{spinner} {bytes}, {bytes_per_sec}  {wide_msg}"),
        }
    }

    /// `template` is in the language of [`indicatif`].
    pub fn new(total: Option<u64>, template: &'static str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates are part of the program");
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar)
    }
}

impl std::ops::Deref for Progress {
    type Target = ProgressBar;

    fn deref(&self) -> &ProgressBar {
        &self.0
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
