//! Lends a task's input to iterators that Python code may keep, or use from another thread.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use chunkmill_task::error::Result;
use chunkmill_task::input::MapInput;
use chunkmill_task::shuffle::ReduceInput;

/// A type that any thread may use while it has the only access to it.
///
/// # Safety
/// The type must share nothing unsynchronised with any value outside itself.
pub unsafe trait SelfContained {}

// SAFETY: its only `Rc`s are made for its readers, which it owns and never hands out.
unsafe impl SelfContained for MapInput {}
// SAFETY: it owns its runs and buffers.
unsafe impl SelfContained for ReduceInput {}

/// Access to a value until its loan ends.
pub struct Lent<T>(Arc<Mutex<Option<Pointer<T>>>>);

struct Pointer<T>(NonNull<T>);

// SAFETY: the pointer is used only under the mutex, and the trait promises that this is enough.
unsafe impl<T: SelfContained> Send for Pointer<T> {}

/// Ends the loan, also when a panic unwinds.
struct Loan<'a, T>(Lent<T>, PhantomData<&'a mut T>);

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

pub fn lend<T, R>(value: &mut T, work: impl FnOnce(Lent<T>) -> R) -> R {
    let loan = Loan(Lent(Arc::new(Mutex::new(Some(Pointer(value.into()))))), PhantomData);
    work(loan.0.clone())
}

impl<T> Lent<T> {
    /// `work` must not run Python code, or the thread that it let in could wait for this lock for ever.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let pointer = held.as_mut().ok_or("the task has ended, so its input cannot be read")?;
        // SAFETY: the pointer is there only while `lend` holds the exclusive borrow, and the lock makes this the one user.
        work(unsafe { pointer.0.as_mut() })
    }
}

impl<T> Clone for Lent<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
