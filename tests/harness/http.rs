//! Asks a node's web server for one page.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{PATIENCE, Value};

pub struct Website {
    /// `host:port`.
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Website {
    /// From the JSON of `potluck status`.
    #[track_caller]
    pub fn of(status: &Value) -> Self {
        let url = status["dashboard"].as_str().expect("a dashboard");
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { address: address.into(), token: token.into() }
    }

    /// `head` is the request line and the headers, exactly.
    pub fn send(&self, head: &str) -> Page {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Page {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    pub fn get_without_token(&self, path: &str) -> Page {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {}", self.address))
    }

    pub fn get(&self, path: &str) -> Page {
        let Self { address, token } = self;
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}"))
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let page = self.get(path);
        assert_eq!(page.status, 200, "{path}: {page:?}");
        serde_json::from_str(&page.body).unwrap()
    }
}
