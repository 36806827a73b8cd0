//! Chooses which finished attempts a worker reports when a job is opened. They must fit into one message, and the tasks
//! of those that are left out run again.

use chunkmill_common::codec;
use chunkmill_mapreduce_state::AttemptSuccess;

const MAX_ATTEMPTS: usize = 20_000;
/// Half of what a message may hold.
const MAX_BYTES: usize = 8 << 20;

pub fn latest(finished: &[AttemptSuccess]) -> Vec<AttemptSuccess> {
    let mut bytes = 0;
    let fits = |success: &&AttemptSuccess| {
        bytes += codec::encode(success).len();
        bytes <= MAX_BYTES
    };
    finished.iter().rev().take(MAX_ATTEMPTS).take_while(fits).cloned().collect()
}

#[cfg(test)]
mod tests {
    use chunkmill_fuzz::discover;

    use super::*;

    #[test]
    fn large_results_are_reported_only_as_far_as_they_fit_a_message() {
        let samples = discover(|mut guesses| codec::decode_from::<AttemptSuccess>(&mut guesses).is_ok());
        let success =
            |digit: &str| AttemptSuccess { files: vec![digit.repeat(3 << 20)], ..codec::decode(&samples[0]).unwrap() };
        let reported = latest(&["1", "2", "3", "4"].map(success));
        assert_eq!(Vec::from_iter(reported.iter().map(|success| &success.files[0][..1])), ["4", "3"]);
    }
}
