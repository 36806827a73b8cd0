//! A gateway's process, and just enough of an S3 client to send it exact bytes.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, SystemTime};

use aws_lc_rs::{digest, hmac};
use chunkmill_tests::{Run, Running, wait_for};
use data_encoding::HEXLOWER;
use serde_json::Value;

pub struct Gateway {
    pub process: Running,
    pub address: String,
}

impl Gateway {
    /// `chunkmill` is the program, with the credentials that the gateway is to have.
    pub fn start(chunkmill: Run) -> Self {
        let process = chunkmill.args(["s3", "--listen", "127.0.0.1:0"]).spawn();
        let address = wait_for("the gateway's address", || {
            Some(process.printed().strip_prefix("Serving S3 at http://")?.strip_suffix('\n')?.to_owned())
        });
        Self { process, address }
    }

    /// `key` is what `chunkmill s3 key --json` printed.
    pub fn with(&self, key: &Value) -> Signer {
        let [access, secret] = ["access_key", "secret_key"].map(|half| key[half].as_str().unwrap().to_owned());
        Signer { address: self.address.clone(), access, secret }
    }
}

#[derive(Clone)]
pub struct Signer {
    pub address: String,
    pub access: String,
    pub secret: String,
}

/// A request whose head has been sent.
pub struct Sending {
    socket: TcpStream,
    key: hmac::Key,
    time_and_scope: String,
    last_signature: String,
}

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(digest::digest(&digest::SHA256, bytes.as_ref()).as_ref())
}

impl Signer {
    /// `line` is a method and a target, percent-encoded and with its parameters in order, each with a `=`.
    pub fn ask(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let mut sending = self.begin(line, headers, body.len(), &sha256(body));
        sending.send(body);
        sending.reply()
    }

    pub fn bare(&self, line: &str) -> Reply {
        self.ask(line, &[], b"")
    }

    pub fn begin(&self, line: &str, headers: &[(&str, &str)], length: usize, payload: &str) -> Sending {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
        let scope = format!("{}/anywhere/s3/aws4_request", &time[..8]);
        let key = scope.split('/').fold(format!("AWS4{}", self.secret).into_bytes(), |key, step| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes()).as_ref().to_vec()
        });
        let usual = [("host", &*self.address), ("x-amz-date", &time), ("x-amz-content-sha256", payload)];
        let headers: BTreeMap<&str, &str> = headers.iter().copied().chain(usual).collect();
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let names = Vec::from_iter(headers.into_keys()).join(";");
        let (method, target) = line.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));

        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let (key, time_and_scope) = (hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{time}\n{scope}"));
        let mut sending = Sending { socket, key, time_and_scope, last_signature: String::new() };
        let signature = sending.sign("", &sha256([method, path, query, &lines, &names, payload].join("\n")));
        let fields = format!("Credential={}/{scope}, SignedHeaders={names}, Signature={signature}", self.access);
        let unsigned = format!("authorization:AWS4-HMAC-SHA256 {fields}\ncontent-length:{length}\nconnection:close");
        sending.send(format!("{line} HTTP/1.1\n{lines}{unsigned}\n\n").replace('\n', "\r\n"));
        sending
    }
}

impl Sending {
    /// The bytes that a signed aws-chunk takes.
    pub fn chunk_bytes(length: usize) -> usize {
        format!("{length:x};chunk-signature=\r\n\r\n").len() + 64 + length
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket.write_all(bytes.as_ref()).unwrap();
    }

    /// Sends `sent` as an aws-chunk, with the signature of `signed`.
    pub fn send_chunk(&mut self, signed: &[u8], sent: &[u8]) {
        let signature = self.sign("-PAYLOAD", &[self.last_signature.clone(), sha256(""), sha256(signed)].join("\n"));
        self.send([format!("{:x};chunk-signature={signature}\r\n", sent.len()).as_bytes(), sent, b"\r\n"].concat());
    }

    pub fn stop_sending(&self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }

    /// Ends the connection, and waits until the gateway has too.
    pub fn cut(mut self) {
        self.stop_sending();
        let _ = self.socket.read_to_end(&mut Vec::new());
    }

    pub fn reply(mut self) -> Reply {
        let mut all = Vec::new();
        self.socket.read_to_end(&mut all).unwrap();
        let body = all.split_off(all.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(all).unwrap();
        Reply { status: head[9..12].parse().unwrap(), head, body }
    }

    fn sign(&mut self, kind: &str, subject: &str) -> String {
        let text = format!("AWS4-HMAC-SHA256{kind}\n{}\n{subject}", self.time_and_scope);
        self.last_signature = HEXLOWER.encode(hmac::sign(&self.key, text.as_bytes()).as_ref());
        self.last_signature.clone()
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(
            self.status,
            status,
            "{}{}",
            self.head,
            String::from_utf8_lossy(&self.body[..self.body.len().min(999)])
        );
        self
    }

    #[track_caller]
    pub fn refused_with(self, status: u16, code: &str) {
        assert_eq!(self.is(status).all("Code"), [code]);
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("there is no {name} in {}", self.head))
    }

    pub fn has(&self, header: &str) -> bool {
        self.head.contains(&format!("\n{header}: "))
    }

    /// The text of each XML element of this name.
    pub fn all(&self, element: &str) -> Vec<String> {
        let (text, start) = (String::from_utf8_lossy(&self.body), format!("<{element}>"));
        text.split(&start).skip(1).map(|rest| rest.split('<').next().unwrap().replace("&quot;", "\"")).collect()
    }
}
