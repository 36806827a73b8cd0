//! What the source, the steps and the sink of one task share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow_schema::Fields;
use chunkmill_task::error::{Error, Result};
use chunkmill_task::protocol::{Fault, Phase};
use chunkmill_task::raw;
use chunkmill_task::task::Task;
use pyo3::prelude::*;

/// The task that runs in this process, if one does.
static RUNNING: Mutex<Option<Task>> = Mutex::new(None);
/// Whether the worker wants to know what the running task dies of.
static NOTES_ELEMENTS: AtomicBool = AtomicBool::new(false);

pub struct Context {
    pub task: Task,
    /// Whether a step takes more elements before it gives the results of one. The worker must then search for a bad
    /// record, as it does for a script.
    pub reads_ahead: bool,
    /// Whether the job may skip bad records.
    skips: bool,
    position: AtomicU64,
    /// For each function of `map_batches`, the columns that fit all that it has returned, if any do.
    pub returned_columns: Mutex<HashMap<usize, Option<Fields>>>,
}

impl Context {
    /// Runs `work` as the task of this process.
    pub fn run(
        task: &Task,
        (reads_ahead, skips): (bool, bool),
        work: impl FnOnce(Python, &Arc<Self>) -> Result,
    ) -> Result {
        let (position, returned_columns) = Default::default();
        let context = Arc::new(Self { task: task.clone(), reads_ahead, skips, position, returned_columns });
        *RUNNING.lock().expect("not poisoned") = Some(task.clone());
        NOTES_ELEMENTS.store(raw::shared_progress(task).wants_element(), Relaxed);
        let result = Python::attach(|py| work(py, &context).map_err(|error| explain(py, error, None)));
        *RUNNING.lock().expect("not poisoned") = None;
        result
    }

    /// The [position](super::position) of the element that was given last.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    #[inline]
    pub fn set_position(&self, position: u64) {
        self.position.store(position, Relaxed);
    }

    pub fn memory_bytes(&self) -> usize {
        raw::task_spec(&self.task).memory_bytes as usize
    }

    /// Says that the present record holds many elements, so that it is never skipped for one of them.
    pub fn forbid_skipping(&self) {
        if self.skips {
            raw::shared_progress(&self.task).set_phase(Phase::Engine);
        }
    }

    /// Does work for many elements, so that no one record is blamed if it fails.
    pub fn in_engine<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let progress = raw::shared_progress(&self.task);
        let phase = progress.phase();
        progress.set_phase(Phase::Engine);
        work().inspect(|_| progress.set_phase(phase))
    }
}

/// One of the user's functions.
pub struct Function(Py<PyAny>);

impl Function {
    /// The first use in a process unpickles it, and makes an instance if it is a class.
    pub fn load(py: Python, index: usize) -> Result<Self> {
        Ok(Self(py.import("chunkmill._functions")?.call_method1("load", (index,))?.unbind()))
    }

    #[inline]
    pub fn call<'py>(&self, element: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        note_element(element);
        self.0.bind(element.py()).call1((element,)).map_err(|error| raised(error, element))
    }

    /// A failure is said to be about the argument `subject`.
    #[inline]
    pub fn call_with_two<'py>(&self, arguments: [&Bound<'py, PyAny>; 2], subject: usize) -> Result<Bound<'py, PyAny>> {
        let [first, second] = arguments;
        note_element(arguments[subject]);
        self.0.bind(first.py()).call1((first, second)).map_err(|error| raised(error, arguments[subject]))
    }

    pub fn object<'py>(&self, py: Python<'py>) -> &Bound<'py, PyAny> {
        self.0.bind(py)
    }
}

/// Leaves what a function is given where the worker finds it after a crash.
#[inline]
pub fn note_element(element: &Bound<PyAny>) {
    if NOTES_ELEMENTS.load(Relaxed)
        && let Ok(shown) = element.py().import("chunkmill._errors").and_then(|it| it.call_method1("shown", (element,)))
        && let Some(task) = &*RUNNING.lock().expect("not poisoned")
    {
        raw::shared_progress(task).set_element(shown.to_string().as_bytes());
    }
}

#[cold]
pub fn raised(error: PyErr, element: &Bound<PyAny>) -> Error {
    explain(element.py(), error.into(), Some(element))
}

/// Makes an error the task's fault, with the traceback and the element, unless it is a fault already.
#[cold]
pub fn explain(py: Python, error: Error, element: Option<&Bound<PyAny>>) -> Error {
    if error.is::<Fault>() {
        return error;
    }
    let describe = || {
        let cause = match error.downcast_ref::<PyErr>() {
            Some(exception) => exception.clone_ref(py).into_value(py).into_bound(py).into_any(),
            None => error.to_string().into_pyobject(py)?.into_any(),
        };
        py.import("chunkmill._errors")?.call_method1("describe", (cause, Vec::from_iter(element)))?.extract()
    };
    Fault::Code(describe().unwrap_or_else(|_: PyErr| error.to_string())).into()
}

/// Adds to a counter of the running task. Outside a task it does nothing.
#[pyfunction]
pub fn count_event(name: &str, amount: i64) {
    if let Some(task) = &*RUNNING.lock().expect("not poisoned") {
        task.count("events", name, amount);
        task.progress();
    }
}
