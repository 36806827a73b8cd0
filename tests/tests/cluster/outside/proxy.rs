//! An HTTP proxy on loopback that lets a test decide what becomes of each request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone)]
pub enum Fate {
    Pass,
    /// The proxy answers with this status and these headers, and an error of this code that repeats the request.
    Refuse(&'static str, String, &'static str),
    /// The server gets the request, and the client so many bytes of the answer.
    CutAfter(u64),
    /// The rule is asked again in a moment.
    Wait,
}

type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

pub struct Proxy {
    pub url: String,
    rule: Arc<Mutex<Rule>>,
}

impl Proxy {
    pub fn start(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_| Fate::Pass)));
        let (proxy, server) =
            (Self { url: format!("http://{}", listener.local_addr().unwrap()), rule: rule.clone() }, server.to_owned());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, rule) = (server.clone(), rule.clone());
                std::thread::spawn(move || relay(client, &server, &rule));
            }
        });
        proxy
    }

    /// The rule is given each request's line and headers.
    pub fn follow(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }
}

fn relay(mut client: TcpStream, server: &str, rule: &Mutex<Rule>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let most = loop {
        let fate = rule.lock().unwrap()(&head);
        match fate {
            Fate::Pass => break u64::MAX,
            Fate::CutAfter(bytes) => break bytes,
            Fate::Wait => std::thread::sleep(Duration::from_millis(20)),
            Fate::Refuse(status, headers, code) => {
                let text = format!("<Error><Code>{code}</Code><Request><![CDATA[{head}]]></Request></Error>");
                let length = text.len();
                return write!(
                    client,
                    "HTTP/1.1 {status}\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n{text}"
                );
            }
        }
    };
    let mut server = TcpStream::connect(server)?;
    server.write_all(&[head.trim_end().as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat())?;
    let mut answer = Vec::new();
    server.read_to_end(&mut answer)?;
    io::copy(&mut answer.as_slice().take(most), &mut client).map(drop)
}
