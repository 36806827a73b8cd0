//! Which finished attempts a worker offers to a leader. They go in one message, and the tasks behind any more run again.

use chunkmill_common::codec;
use chunkmill_mapreduce_state::AttemptSuccess;

const MOST_OFFERS: usize = 20_000;
/// Half of what a message may hold.
const MOST_BYTES: usize = 8 << 20;

pub fn latest(finished: &[AttemptSuccess]) -> Vec<AttemptSuccess> {
    let mut bytes = 0;
    let fits = |success: &&AttemptSuccess| {
        bytes += codec::encode(success).len();
        bytes <= MOST_BYTES
    };
    finished.iter().rev().take(MOST_OFFERS).take_while(fits).cloned().collect()
}

#[cfg(test)]
mod tests {
    use chunkmill_fuzz::discover;

    use super::*;

    #[test]
    fn large_results_are_offered_only_as_far_as_they_fit_a_message() {
        let samples = discover(|mut guesses| codec::decode_from::<AttemptSuccess>(&mut guesses).is_ok());
        let success =
            |digit: &str| AttemptSuccess { files: vec![digit.repeat(3 << 20)], ..codec::decode(&samples[0]).unwrap() };
        let offers = latest(&["1", "2", "3", "4"].map(success));
        assert_eq!(Vec::from_iter(offers.iter().map(|offer| &offer.files[0][..1])), ["4", "3"]);
    }
}
