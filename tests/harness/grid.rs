//! Makes the homes of nodes that share a secret.

use toml::{Table, Value};

use super::{Folder, Node, Port};

pub struct Grid {
    secret: String,
}

impl Grid {
    pub fn new() -> Self {
        Self { secret: blake3::Hash::from(potluck_config::random_secret().unwrap()).to_string() }
    }

    /// A peer with one CPU, on a loopback port of its own, with no contacts and no dashboard.
    pub fn node(&self, name: &str) -> NodeBuilder {
        let port = Port::free();
        let config = format!(
            "node = {{ name = {name:?}, listen = [{:?}] }}
            grid = {{ secret = {:?}, contacts = [] }}
            resources.cpus = 1
            lend.on_battery = true
            http.listen = ''",
            port.address(),
            self.secret,
        );
        NodeBuilder(Node::new(name, Folder::new(), port, config.parse().unwrap()))
    }
}

pub struct NodeBuilder(Node);

impl NodeBuilder {
    pub fn cpus(self, cpus: u32) -> Self {
        self.config(&format!("resources.cpus = {cpus}"))
    }

    /// Adds a contact, which need not be running.
    pub fn contact(mut self, contact: &Node) -> Self {
        self.0.config["grid"]["contacts"].as_array_mut().unwrap().push(contact.address().into());
        self
    }

    /// TOML to lay over the config so far, such as `lend.cpus = 0`.
    pub fn config(mut self, toml: &str) -> Self {
        merge(&mut self.0.config, toml);
        self
    }

    /// A variable for the daemon.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.environment.push((name.into(), value.into()));
        self
    }

    /// Starts the daemon through a program that ends by executing it, such as `nsenter`.
    pub fn under(mut self, wrapper: impl IntoIterator<Item = String>) -> Self {
        self.0.wrapper = wrapper.into_iter().collect();
        self
    }

    /// Starts the daemon from a line of bash, which must `exec` it with `"$@"`.
    pub fn through(self, script: &str) -> Self {
        self.under(["bash", "-c", script].map(String::from))
    }

    /// Runs `potluck worker` for `site`'s peer, in place of `potluck node`.
    pub fn worker_of(mut self, site: &Node) -> Self {
        self.0.arguments = vec!["worker".into(), site.address()];
        self
    }

    /// Writes the home, and leaves the node stopped.
    pub fn create(self) -> Node {
        self.0.write_config();
        self.0
    }

    /// Returns once the node serves.
    #[track_caller]
    pub fn start(self) -> Node {
        let mut node = self.create();
        node.start();
        node
    }
}

pub(super) fn merge(config: &mut Table, toml: &str) {
    for (section, keys) in toml.parse::<Table>().unwrap() {
        let Value::Table(keys) = keys else { panic!("{section} is not a section") };
        config.entry(section).or_insert(Table::new().into()).as_table_mut().unwrap().extend(keys);
    }
}
