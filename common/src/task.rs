//! Tokio tasks that are cancelled with their handle, and a mutex lock that ignores poisoning.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

/// Locks a mutex whose holders leave it consistent at every step, so that a panic elsewhere does not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task that ends when its handle is dropped.
#[derive(Debug)]
pub struct OwnedTask<T>(tokio::task::JoinHandle<T>);

impl<T: Send + 'static> OwnedTask<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    /// Starts work that blocks, on a thread of its own. Once it has begun, it runs to its end.
    pub fn blocking(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self(tokio::task::spawn_blocking(work))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T> Future for OwnedTask<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match ready!(Pin::new(&mut self.0).poll(context)).map_err(|error| error.try_into_panic()) {
            Ok(value) => Poll::Ready(value),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // With its handle alive, a task is cancelled only when the runtime stops, which ends the waiter too.
            Err(Err(_)) => Poll::Pending,
        }
    }
}

impl<T> Drop for OwnedTask<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Does work that blocks on a thread of its own, and waits for it.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    OwnedTask::blocking(work).await
}
