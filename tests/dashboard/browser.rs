//! The dashboard in headless Chromium, which is steered over a pipe with its DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use super::{MARKUP, Scene};
use crate::harness::{Folder, Grid, PATIENCE, Value, eventually, json};

/// The protocol runs on descriptors 3 and 4. No name resolves, so the browser reaches only the node.
const START: &str = r#"exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' \
    --user-data-dir="$HOME" --remote-debugging-pipe about:blank 3<&0 4>&0 </dev/null"#;

struct Browser {
    process: Child,
    pipe: BufReader<UnixStream>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions, failed requests and breaches of the content policy.
    errors: Vec<Value>,
    _profile: Folder,
}

impl Browser {
    fn open(url: &str) -> Self {
        let (profile, (ours, theirs)) = (Folder::new(), UnixStream::pair().unwrap());
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut start = Command::new("bash");
        start.args(["-c", START]).env("HOME", &*profile).stdin(OwnedFd::from(theirs)).stderr(Stdio::null());
        let (process, pipe) = (start.spawn().unwrap(), BufReader::new(ours));
        drop(start);
        let mut browser =
            Self { process, pipe, session: None, calls: 0, errors: Vec::new(), _profile: profile };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({ "targetId": tab, "flatten": true }));
        browser.session = Some(attached["sessionId"].take());
        browser.call("Log.enable", json!({}));
        browser.call("Runtime.enable", json!({}));
        browser.call("Page.navigate", json!({ "url": url }));
        browser
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": parameters });
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.pipe.get_mut().write_all(format!("{call}\0").as_bytes()).expect("Chromium to run");
        loop {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            } else if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["level"] == "error"
            {
                self.errors.push(message);
            }
        }
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }))["result"]["value"].take()
    }

    #[track_caller]
    fn wait_for(&mut self, condition: &str) {
        eventually(condition, || self.evaluate(condition) == true);
    }

    /// The sum of the red, green and blue of the page's background.
    fn brightness(&mut self, scheme: &str) -> u64 {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        let sum = r"getComputedStyle(document.body).backgroundColor.match(/\d+/g).reduce((sum, part) => sum + +part, 0)";
        self.evaluate(sum).as_u64().unwrap()
    }
}

impl Drop for Browser {
    /// It quits when its pipe closes.
    fn drop(&mut self) {
        let _ = self.pipe.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_stays_live_in_light_and_dark_and_fits_a_phone() {
    let mut scene = Scene::new();
    let mut browser = Browser::open(scene.ada.json(["status"])["dashboard"].as_str().unwrap());
    browser.wait_for(
        "document.readyState == 'complete' && document.querySelectorAll('#nodes tbody tr').length == 2",
    );
    assert_eq!(browser.evaluate("document.querySelector('#jobs .name').innerText"), MARKUP);
    assert_eq!(browser.evaluate("document.querySelectorAll('#injected').length"), 0);
    let bars =
        "[...document.querySelectorAll('#timeline rect')].filter(bar => bar.getBBox().width > 0).length";
    assert_eq!(browser.evaluate(bars), 4);
    assert!(browser.brightness("light") > 600 && browser.brightness("dark") < 150);

    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 360);

    browser.evaluate("window.wasNotReloaded = true");
    scene.ada.potluck(["cancel", "1"]).ok();
    browser.wait_for(
        "wasNotReloaded && !!document.querySelector('#jobs .cancelled') && !document.querySelector('.flow')",
    );
    assert_eq!(browser.errors, [] as [Value; 0]);

    scene.ada.stop();
    browser.wait_for("document.querySelector('#link').innerText == 'the node does not answer'");
}

#[test]
#[ignore = "needs Chromium"]
fn a_jobs_page_shows_live_output_and_only_its_own_buttons_steer_the_job() {
    let ada = Grid::new().node("ada").cpus(1).config("http.listen = '127.0.0.1:0'").start();
    ada.potluck(["submit", "echo {}; sleep 3; echo later; sleep 600", ":::", MARKUP]).ok();
    let url = ada.json(["status"])["dashboard"].as_str().unwrap().to_owned();
    let state = || ada.json(["jobs"])[0]["state"].take();
    let mut browser = Browser::open(&url);
    browser.wait_for("!!document.querySelector('#jobs .name a')");
    browser.evaluate("document.querySelector('#jobs .name a').click()");
    browser.wait_for("!!document.querySelector('#stdout')?.innerText.includes('later')");
    assert_eq!(browser.evaluate("document.querySelector('#stdout').innerText"), format!("{MARKUP}\nlater\n"));
    assert_eq!(browser.evaluate("document.querySelectorAll('#injected').length"), 0);

    let cancel = url.replace("/?", "/job?id=1&action=cancel&");
    for (address, refusal) in
        [(cancel.split("&token").next().unwrap(), "token is missing"), (&cancel, "own page")]
    {
        let mut other_site = Browser::open("data:text/html,<form method=post></form>");
        other_site.wait_for("document.forms.length == 1");
        other_site.evaluate(&format!("document.forms[0].action = '{address}'; document.forms[0].submit()"));
        other_site.wait_for(&format!("document.body.innerText.includes('{refusal}')"));
    }
    Browser::open(&cancel).wait_for("!!document.querySelector('#cancel')");
    assert_eq!(state(), "running");

    browser.evaluate("document.querySelector('#cancel').click()");
    browser.wait_for("!!document.querySelector('#summary .cancelled') && !!document.querySelector('#retry')");
    assert_eq!(state(), "cancelled");
    browser.evaluate("document.querySelector('#retry').click()");
    eventually("the job to run again", || state() == "running");
    assert_eq!(browser.errors, [] as [Value; 0]);
}
