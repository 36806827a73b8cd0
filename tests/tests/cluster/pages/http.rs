//! As much of an HTTP client as the tests need.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

/// The host with its port, and the path with its query.
pub fn split(url: &str) -> (&str, &str) {
    let rest = url.strip_prefix("http://").unwrap();
    rest.split_at(rest.find('/').unwrap())
}

/// `header` is a whole line, or empty.
#[track_caller]
pub fn request(method: &str, host: &str, path: &str, header: &str) -> Reply {
    let mut stream = TcpStream::connect(host).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let (start, host) = (format!("{method} {path} HTTP/1.1"), format!("Host: {host}"));
    let lines = [&start, &host, "Connection: close", header].join("\r\n");
    stream.write_all(format!("{}\r\n\r\n", lines.trim_end()).as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Reply { status: head.split(' ').nth(1).unwrap().parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
}

/// The metrics that the token of this address of the pages opens.
#[track_caller]
pub fn scrape_as(url: &str) -> String {
    let bearer = format!("Authorization: Bearer {}", url.split_once("token=").unwrap().1);
    request("GET", split(url).0, "/metrics", &bearer).expect(200, &[]).body
}

#[track_caller]
pub fn get(host: &str, path: &str) -> Reply {
    request("GET", host, path, "")
}

impl Reply {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).expect(&self.head)
    }

    pub fn links(&self) -> impl Iterator<Item = String> {
        self.body.split(" href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&"))
    }

    #[track_caller]
    pub fn expect(self, status: u16, texts: &[&str]) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        for text in texts {
            assert!(self.body.contains(text), "{text:?} is not in {self:?}");
        }
        self
    }
}

/// One who has opened the address that `chunkmill status` prints, and from then on shows only the cookie.
pub struct Visitor {
    pub host: String,
    pub cookie: String,
}

impl Visitor {
    #[track_caller]
    pub fn arrive(url: &str) -> Self {
        let (host, path) = split(url);
        let first = get(host, path).expect(200, &[]);
        let cookie = first.header("set-cookie");
        assert!(cookie.contains("; HttpOnly") && cookie.contains("; SameSite="), "{cookie}");
        Self { host: host.to_owned(), cookie: format!("Cookie: other=1; {}", cookie.split(';').next().unwrap()) }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        request("GET", &self.host, path, &self.cookie)
    }

    /// Every page that links lead to, by its path.
    #[track_caller]
    pub fn crawl(&self) -> BTreeMap<String, String> {
        let (mut pages, mut wanted) = (BTreeMap::new(), vec!["/".to_owned()]);
        while let Some(path) = wanted.pop() {
            let page = self.get(&path).expect(200, &[]);
            assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
            pages.insert(path, page.body.clone());
            wanted.extend(page.links());
            wanted.retain(|path| !path.starts_with('#') && !pages.contains_key(path));
        }
        pages
    }
}
