//! Drives headless Chromium by its DevTools protocol, over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use chunkmill_tests::wait_until;
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --remote-debugging-pipe";
const MAX_TAB_STOPS: usize = 300;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// A browser with one tab.
pub struct Chromium {
    child: Child,
    messages: mpsc::Receiver<Value>,
    _profile: TempDir,
    tab: Option<Value>,
    calls: u64,
    /// What the tab has logged: exceptions, failed loads and breaches of the content policy.
    pub complaints: Vec<Value>,
}

impl Chromium {
    /// None if there is no `chromium` on the `PATH`.
    pub fn start() -> Option<Self> {
        std::env::split_paths(&std::env::var_os("PATH")?).find(|folder| folder.join("chromium").is_file())?;
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "exec chromium \"$@\" 3<&0 4>&1 </dev/null >/dev/null", "sh"]);
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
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
        let mut browser = Self { child, messages, _profile: profile, tab: None, calls: 0, complaints: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.tab = Some(attached["sessionId"].take());
        browser.call("Log.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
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

    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!("document.querySelector({}).textContent.includes({})", json!(selector), json!(text)));
    }

    /// The visible text of each element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script =
            format!("[...document.querySelectorAll({})].map(it => it.innerText ?? it.textContent)", json!(selector));
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    pub fn set_width(&mut self, pixels: u32) {
        let window = json!({"width": pixels, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", window);
    }

    #[track_caller]
    pub fn open(&mut self, url: &str) {
        self.leave_by(|browser| drop(browser.evaluate(&format!("location = {}", json!(url)))));
    }

    /// Presses `Tab` or `Enter`.
    pub fn press(&mut self, key: &str) {
        let (code, text) = if key == "Tab" { (9, "") } else { (13, "\r") };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}),
            );
        }
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    /// Presses Tab until the focus is on an element that matches and holds the text, and can be seen to be.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str, text: &str) {
        let (selector, text) = (json!(selector), json!(text));
        let is_there =
            format!("(it => it.matches({selector}) && it.textContent.includes({text}))(document.activeElement)");
        let found = (0..MAX_TAB_STOPS).any(|_| {
            self.press("Tab");
            self.evaluate(&is_there) == true
        });
        assert!(found, "no {selector} with {text} in {}", self.evaluate("document.body.innerText"));
        assert_eq!(self.evaluate("getComputedStyle(document.activeElement).outlineStyle"), "solid");
    }

    /// Follows a link by keyboard.
    #[track_caller]
    pub fn follow(&mut self, selector: &str, text: &str) {
        self.tab_to(selector, text);
        self.leave_by(|browser| browser.press("Enter"));
    }

    #[track_caller]
    pub fn search(&mut self, text: &str) {
        self.tab_to("[type=search]", "");
        self.type_text(text);
        self.leave_by(|browser| browser.press("Enter"));
    }

    /// Waits for the page that the action leads to. Nothing of a user's has run on it, and it needs no scrolling sideways.
    #[track_caller]
    pub fn leave_by(&mut self, action: impl FnOnce(&mut Self)) {
        self.evaluate("window.left = true");
        action(self);
        self.wait_until("!window.left && document.readyState == 'complete'");
        assert_eq!(self.evaluate("'broken' in window || document.querySelector('main img') != null"), false);
        let too_wide =
            "[...document.querySelectorAll('html, .body, .scrolls')].filter(it => it.scrollWidth > it.clientWidth)";
        assert_eq!(self.evaluate(&format!("{too_wide}.map(it => it.innerText)")), json!([]));
    }
}

impl Drop for Chromium {
    /// It ends, with all its processes, when its pipe does.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
