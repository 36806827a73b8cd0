//! Drives headless Chromium by its DevTools protocol, over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use chunkmill_tests::wait_until;
use serde_json::{Value, json};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// A browser with one tab.
pub struct Chromium {
    child: Child,
    messages: mpsc::Receiver<Value>,
    tab: Option<Value>,
    calls: u64,
    /// What the tab has logged: exceptions, failed loads and breaches of the content policy.
    pub complaints: Vec<Value>,
}

impl Chromium {
    /// None if there is no `chromium` on the `PATH`.
    pub fn start(profile: &Path) -> Option<Self> {
        std::env::split_paths(&std::env::var_os("PATH")?).find(|folder| folder.join("chromium").is_file())?;
        let mut command = Command::new("sh");
        command.args(["-c", "exec chromium \"$@\" 3<&0 4>&1 </dev/null >/dev/null", "sh"]);
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.display()));
        // It does not start as root otherwise.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output
                .split(0)
                .map_while(Result::ok)
                .try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser = Self { child, messages, tab: None, calls: 0, complaints: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.tab = Some(attached["sessionId"].take());
        browser.call("Log.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        Some(browser)
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(tab) = &self.tab {
            request["sessionId"] = tab.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.messages.recv_timeout(DEFAULT_TIMEOUT).expect("Chromium answers");
            if message["id"] == self.calls {
                return message["result"].take();
            }
            if message["method"] == "Log.entryAdded" || message["method"] == "Runtime.exceptionThrown" {
                self.complaints.push(message);
            }
        }
    }

    /// Null if it fails, as it may while a page loads.
    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, script: &str) {
        wait_until(script, || self.evaluate(script) == true);
    }

    /// Runs a script that leaves the page, and waits for the next.
    #[track_caller]
    pub fn leave_by(&mut self, script: &str) {
        self.evaluate(&format!("window.left = true; {script}"));
        self.wait_until("!window.left && document.readyState == 'complete'");
    }
}

impl Drop for Chromium {
    /// It ends, with all its processes, when its pipe does.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
