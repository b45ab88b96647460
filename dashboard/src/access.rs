//! Who may look: a request must be addressed to this machine, and for most routes must hold the token.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use potluck_config::{create_private_file, random_secret};

const TOKEN_FILE: &str = "http.token";
const TOKEN_BYTES: usize = 16;

pub struct Access {
    token: String,
    names: Vec<String>,
}

pub fn parameter(request: &Parts, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// The machine's names in its own domains. Any other domain may be an attacker's.
fn full_names(host_name: &str, hosts: &str, resolver: &str) -> Vec<String> {
    let short = host_name.split('.').next().unwrap_or(host_name);
    let words = |line| Vec::from_iter(str::split_whitespace(line).take_while(|word| !word.starts_with('#')));
    let is_own = |name: &&str| name.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short));
    let listed =
        hosts.lines().map(words).flat_map(|line| line.into_iter().skip(1).filter(is_own)).map(String::from);
    let searches = resolver.lines().map(words).filter(|line| matches!(line[..], ["search" | "domain", ..]));
    let domains = searches.flat_map(|line| line.into_iter().skip(1)).chain(["local", ""]);
    listed.chain(domains.map(|domain| format!("{short}.{domain}").trim_end_matches('.').into())).collect()
}

impl Access {
    /// The token is kept in the home, so that a bookmark outlasts a restart.
    pub fn new(home: &Path, address: &str, host_name: String) -> Result<Self> {
        let path = home.join(TOKEN_FILE);
        if !path.exists() {
            create_private_file(&path, &format!("{}\n", hex::encode(&random_secret()?[..TOKEN_BYTES])))?;
        }
        let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let token = String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').trim().to_owned();
        ensure!(
            hex::decode(&token).is_ok_and(|bytes| bytes.len() == TOKEN_BYTES),
            "{} is damaged; remove it, and the node makes a new one",
            path.display()
        );
        let listened = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let read = |file| std::fs::read_to_string(file).unwrap_or_default();
        let mut names = full_names(&host_name, &read("/etc/hosts"), &read("/etc/resolv.conf"));
        names.extend(["localhost".into(), listened.into(), host_name]);
        Ok(Self { token, names })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// A web page can point a name of its own at this machine, and then read what is served under that
    /// name. It cannot do so with an IP address. The port is free, as tunnels and containers change it.
    pub fn knows_host(&self, request: &Parts) -> bool {
        let authority = request.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        authority.is_some_and(|authority| {
            let host = authority.host().trim_end_matches('.');
            host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.names.iter().any(|name| name.eq_ignore_ascii_case(host))
        })
    }

    pub fn admits(&self, request: &Parts) -> bool {
        let bearer =
            || Some(request.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?.into());
        // Hashes compare in constant time.
        let given = parameter(request, "token").or_else(bearer);
        given.is_some_and(|given| blake3::hash(given.as_bytes()) == blake3::hash(self.token.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::full_names;

    #[test]
    fn a_machine_goes_by_its_name_in_its_own_domains() {
        let hosts = "127.0.1.1 Ada.lab.example ada # ada.old.example\n192.0.2.1 bob.lab.example\n";
        let resolver = "nameserver 192.0.2.2\nsearch cs.example. example\n# search old.example\n";
        assert_eq!(
            full_names("ada", hosts, resolver),
            ["Ada.lab.example", "ada", "ada.cs.example", "ada.example", "ada.local", "ada"]
        );
    }
}
