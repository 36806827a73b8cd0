//! Remembers the answers to recent requests, so that a retried request is applied only once.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// How long a client keeps retrying a request.
pub const RETRY_FOR: Duration = Duration::from_secs(30);
/// How long a leader may work on a request before it logs it. An earlier try's answer must still be known then.
pub const LONGEST_REQUEST: Duration = Duration::from_secs(7 * 60);
/// A request is refused once this much time has passed since its first try.
const OLDEST_REQUEST_MS: u64 = 4 * RETRY_FOR.as_millis() as u64;
/// A silent client is forgotten after this long, by when all of its requests would be refused as too old.
const FORGET_AFTER_MS: u64 = 5 * OLDEST_REQUEST_MS;
const SWEEP_EVERY_MS: u64 = 60_000;
const _: () = assert!(OLDEST_REQUEST_MS + (LONGEST_REQUEST.as_millis() as u64) < FORGET_AFTER_MS);

/// Names one request across all its retries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId {
    /// Chosen at random by each client.
    pub session: u64,
    pub sequence: u64,
    /// The client waits for no request before this one, so their answers can be forgotten.
    pub oldest_open: u64,
    /// The time since the first try. Unlike a date, it does not need the client's clock to be right.
    pub age_ms: u64,
}

impl RequestId {
    /// An id with a given session and sequence. It lets none of the session's answers be forgotten early.
    pub fn new(session: u64, sequence: u64) -> Self {
        Self { session, sequence, oldest_open: 0, age_ms: 0 }
    }
}

/// A request that may have been applied already, but whose answer may no longer be known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("the request took too long to arrive and was not applied again; check whether it took effect, and repeat it")]
pub struct TooOld;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Answers<A> {
    sessions: BTreeMap<u64, Arc<SessionAnswers<A>>>,
    swept_ms: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct SessionAnswers<A> {
    heard_ms: u64,
    oldest_open: u64,
    /// In order of sequence number. Each run of a program is a session with only a few answers, and a `BTreeMap` would
    /// allocate space for eleven. Both types have the same encoding.
    answers: VecDeque<(u64, A)>,
}

impl<A> SessionAnswers<A> {
    fn find(&self, sequence: u64) -> Result<usize, usize> {
        self.answers.binary_search_by_key(&sequence, |&(sequence, _)| sequence)
    }
}

impl<A> Default for Answers<A> {
    fn default() -> Self {
        Self { sessions: BTreeMap::new(), swept_ms: 0 }
    }
}

impl<A: Clone> Answers<A> {
    /// The answer that this request got before, if it is a repeat.
    pub fn recall(&self, id: RequestId) -> Result<Option<&A>, TooOld> {
        let session = self.sessions.get(&id.session);
        let answer = session.and_then(|session| Some(&session.answers[session.find(id.sequence).ok()?].1));
        let forgotten = session.is_some_and(|session| id.sequence < session.oldest_open);
        if answer.is_none() && (forgotten || id.age_ms > OLDEST_REQUEST_MS) { Err(TooOld) } else { Ok(answer) }
    }

    pub fn remember(&mut self, now_ms: u64, id: RequestId, answer: A) {
        if now_ms.abs_diff(self.swept_ms) >= SWEEP_EVERY_MS {
            self.sessions.retain(|_, session| now_ms.saturating_sub(session.heard_ms) < FORGET_AFTER_MS);
            self.swept_ms = now_ms;
        }
        let new = || Arc::new(SessionAnswers { heard_ms: now_ms, oldest_open: 0, answers: VecDeque::with_capacity(1) });
        let session = Arc::make_mut(self.sessions.entry(id.session).or_insert_with(new));
        session.heard_ms = now_ms;
        if id.oldest_open > session.oldest_open {
            session.oldest_open = id.oldest_open;
            let (Ok(closed) | Err(closed)) = session.find(id.oldest_open);
            session.answers.drain(..closed);
        }
        match session.find(id.sequence) {
            Ok(index) => session.answers[index].1 = answer,
            Err(index) => session.answers.insert(index, (id.sequence, answer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_kept_until_its_client_moves_on_and_then_the_request_is_refused() {
        let mut answers = Answers::default();
        let first = RequestId::new(7, 0);
        answers.remember(0, first, "first");
        answers.remember(0, RequestId::new(7, 1), "second");
        assert_eq!(answers.recall(first), Ok(Some(&"first")));
        assert_eq!(answers.recall(RequestId::new(8, 0)), Ok(None));
        answers.remember(0, RequestId { oldest_open: 1, ..RequestId::new(7, 2) }, "third");
        assert_eq!(answers.recall(first), Err(TooOld));
        assert_eq!(answers.recall(RequestId::new(7, 1)), Ok(Some(&"second")));
    }

    #[test]
    fn requests_that_overtake_each_other_keep_their_own_answers() {
        let mut answers = Answers::default();
        for sequence in [3, 1, 4, 0, 2] {
            answers.remember(0, RequestId::new(7, sequence), sequence);
        }
        assert!((0..5).all(|sequence| answers.recall(RequestId::new(7, sequence)) == Ok(Some(&sequence))));
    }

    #[test]
    fn a_client_that_waits_for_each_answer_has_only_one_kept() {
        let mut answers = Answers::default();
        for sequence in 0..20 {
            answers.remember(0, RequestId { oldest_open: sequence, ..RequestId::new(7, sequence) }, sequence);
        }
        assert_eq!(answers.sessions[&7].answers.capacity(), 1);
    }

    #[test]
    fn a_forgotten_client_cannot_have_its_request_applied_again() {
        let mut answers = Answers::default();
        answers.remember(0, RequestId::new(7, 0), "first");
        answers.remember(FORGET_AFTER_MS, RequestId::new(8, 0), "another's");
        assert_eq!(answers.sessions.len(), 1);
        assert_eq!(answers.recall(RequestId { age_ms: FORGET_AFTER_MS, ..RequestId::new(7, 0) }), Err(TooOld));
    }
}
