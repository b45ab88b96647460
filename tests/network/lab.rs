//! Hosts, switches and routers as network namespaces. None has a way out to this machine's networks,
//! and each goes, with its links and rules, when the process that holds it does.

use crate::harness::*;

pub struct Host(Running);

impl Host {
    pub fn new() -> Self {
        let holder = Command::new("unshare").args(["--net", "--mount", "sh", "-c", "echo ready; exec cat"]);
        let mut holder = holder.open_stdin().spawn();
        eventually("a namespace", || {
            assert!(holder.is_running(), "{}", holder.stderr());
            !holder.stdout().is_empty()
        });
        let host = Self(holder);
        host.shell("ip link set lo up");
        host
    }

    pub fn switch() -> Self {
        let host = Self::new();
        host.shell("ip link add name switch type bridge; ip link set switch up");
        host
    }

    /// A host on this switch, whose `eth0` has `address`.
    pub fn plug(&self, address: &str) -> Self {
        let host = Self::new();
        self.connect(&host, address);
        host
    }

    fn connect(&self, host: &Self, address: &str) {
        let (pid, flags) = (host.0.pid(), if address.contains(':') { "nodad" } else { "" });
        self.shell(&format!(
            "ip link add name port{pid} type veth peer name eth0 netns {pid}; ip link set port{pid} master switch up"
        ));
        host.shell(&format!("ip address add {address} dev eth0 {flags}; ip link set eth0 up"));
    }

    /// A home router on this switch, and a host behind it. Every home has the same private addresses.
    pub fn plug_behind_nat(&self, address: &str, masquerade_flags: &str) -> (Self, Self) {
        let router = Self::switch();
        self.connect(&router, address);
        router.shell("ip address add 192.168.1.1/24 dev switch; echo 1 >/proc/sys/net/ipv4/ip_forward");
        router.filter(FIREWALL);
        router.shell(&format!(
            "nft 'add table nat; add chain nat out {{ type nat hook postrouting priority srcnat; }}'
            nft add rule nat out oifname eth0 masquerade {masquerade_flags}"
        ));
        let host = router.plug("192.168.1.2/24");
        host.shell("ip route add default via 192.168.1.1");
        (router, host)
    }

    /// Replaces the rules for packets that come in to this host.
    pub fn filter(&self, rules: &str) {
        Command::new("nsenter").args(self.enter()).args(["nft", &input_filter(rules)]).ok();
    }

    pub fn shell(&self, script: &str) {
        Command::new("nsenter").args(self.enter()).args(["bash", "-ec", script]).ok();
    }

    /// A peer that runs here, and listens where a node does by default.
    pub fn node(&self, grid: &Grid, name: &str, contact: &str) -> NodeBuilder {
        let config = format!("node.listen = ['0.0.0.0:7450']\ngrid.contacts = ['{contact}']");
        grid.node(name).config(&config).under(["nsenter".into()].into_iter().chain(self.enter()))
    }

    fn enter(&self) -> [String; 3] {
        ["--net".into(), "--mount".into(), format!("--target={}", self.0.pid())]
    }
}

/// Lets in only answers.
pub const FIREWALL: &str = "iifname eth0 ct state new drop";

/// An `nft` script that replaces the rules for incoming packets.
pub fn input_filter(rules: &str) -> String {
    format!(
        "add table inet lab; delete table inet lab
        table inet lab {{
            chain incoming {{
                type filter hook input priority 0
                {rules}
            }}
        }}"
    )
}
