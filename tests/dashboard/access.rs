//! Who is served, and where.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use super::with_dashboard;
use crate::harness::{Grid, Port, Website};

#[test]
fn only_reads_are_served_and_an_unknown_host_name_needs_the_token() {
    let (node, website) = with_dashboard(Grid::new().node("ada"));
    let token = &website.token;
    let _silent = TcpStream::connect(&website.address).unwrap();
    for path in ["/", "/api/status", "/api/jobs/1", "/api/nothing"] {
        for query in ["", "?token=", &format!("?token={}", &token[1..]), &format!("?token={token}0")] {
            let page = website.get_without_token(&format!("{path}{query}"));
            assert_eq!((page.status, page.body.contains("potluck status")), (401, true), "{path}{query}");
        }
    }
    let page = website.get_without_token(&format!("/?token={token}"));
    assert_eq!(page.status, 200);
    assert!(page.head.contains("default-src 'none'") && page.head.contains("no-referrer"));
    assert!(!page.body.contains("://"), "the page refers to another site");
    assert_eq!(website.get_without_token("/healthz").body, "ok\n");

    let status = |method: &str, path: &str, host: &str| {
        website.send(&format!("{method} {path}?token={token} HTTP/1.1\r\nHost: {host}")).status
    };
    for host in ["localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:7451"] {
        assert_eq!(status("GET", "/api/status", host), 200, "{host}");
    }
    for host in ["example.org", "localhost.example.org:7451", "127.0.0.1.example.org", ""] {
        let without_token = |path| website.send(&format!("GET {path} HTTP/1.1\r\nHost: {host}")).status;
        assert_eq!(["/", "/metrics", "/healthz"].map(without_token), [403; 3], "{host}");
        assert_eq!(status("GET", "/metrics", host), 200, "{host}");
    }
    assert_eq!(website.send("GET /metrics HTTP/1.0").status, 403);
    assert_eq!(["POST", "PUT", "DELETE"].map(|method| status(method, "/api/jobs", "localhost")), [405; 3]);
    assert_eq!(website.send("this is no request").status, 400);
    for (path, status) in
        [("/../node.key", 404), ("/api/jobs/9", 404), ("/api/jobs/x", 400), ("/?job=x", 200)]
    {
        assert_eq!(website.get(path).status, status, "{path}");
    }
    assert!(!node.log().contains(token));
}

#[test]
fn the_token_is_private_and_lasts_until_its_file_is_removed() {
    let (mut node, first) = with_dashboard(Grid::new().node("ada"));
    let file = node.home().join("http.token");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    node.restart();
    assert_eq!(Website::of(&node.json(["status"])).token, first.token);

    node.stop();
    fs::write(&file, "").unwrap();
    node.potluck(["node"]).fails("http.token is damaged");
    fs::remove_file(&file).unwrap();
    node.start();
    assert_ne!(Website::of(&node.json(["status"])).token, first.token);
}

#[test]
fn the_default_port_gives_way_and_a_chosen_one_does_not() {
    let grid = Grid::new();
    let nodes = ["ada", "bob"].map(|name| grid.node(name).config("http.listen = '127.0.0.1:7451'").start());
    for node in &nodes {
        let website = Website::of(&node.json(["status"]));
        assert!(website.address.starts_with("127.0.0.1:"));
        assert_eq!(website.json("/api/status")["name"], node.name);
    }

    let port = Port::free();
    let _taken = TcpListener::bind(port.address()).unwrap();
    let mut node = grid.node("cat").start();
    assert!(node.json(["status"])["dashboard"].is_null());
    node.configure(&format!("http.listen = '{}'", port.address()));
    node.potluck(["reload"]).ok().says("http.listen takes effect when the node restarts");
    node.stop();
    node.potluck(["node"]).fails(&format!("cannot serve the dashboard on {}", port.address()));
}
