//! A stand-in for a daemon's process: a thread with its own runtime, which can be frozen or ended without a goodbye.

use std::sync::mpsc;
use std::thread::JoinHandle;

use chunkmill_common::rpc::Endpoint;
use tokio::sync::oneshot;

pub struct Process<T> {
    /// What it started.
    pub daemon: T,
    endpoint: Endpoint,
    runtime: tokio::runtime::Handle,
    end: Option<oneshot::Sender<()>>,
    thaw: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Process<T> {
    pub async fn start(start: impl Future<Output = (T, Endpoint)> + Send + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (handle, (end, ended)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::spawn(move || runtime.block_on(ended).unwrap_or(()));
        let (daemon, endpoint) = handle.spawn(start).await.unwrap();
        Self { daemon, endpoint, runtime: handle, end: Some(end), thaw: None, thread: Some(thread) }
    }

    /// Like SIGSTOP.
    pub async fn freeze(&mut self) {
        let ((thaw, thawed), (stopped, has_stopped)) = (mpsc::channel(), oneshot::channel());
        self.thaw = Some(thaw);
        self.runtime.spawn(async move {
            stopped.send(()).unwrap();
            thawed.recv()
        });
        has_stopped.await.unwrap();
    }

    /// Like SIGCONT.
    pub fn thaw(&mut self) {
        self.thaw = None;
    }
}

/// Like SIGKILL: its tasks vanish, and no peer is told.
impl<T> Drop for Process<T> {
    fn drop(&mut self) {
        (self.end, self.thaw) = (None, None);
        let _ = self.thread.take().map(JoinHandle::join);
        // With the runtime gone this sends nothing, but it lets go of the handlers, and so of the socket.
        self.endpoint.close();
    }
}
