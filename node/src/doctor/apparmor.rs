//! Ubuntu's rule that only programs with an AppArmor profile may use user namespaces.

use std::path::Path;
use std::{fs, io};

use potluck_proto::Hash;

const RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const PROFILE: &str = include_str!("apparmor-profile");
const PACKAGED: &str = "/usr/bin/potluck";

/// The packaged profile, for wherever this program is installed.
pub fn profile() -> io::Result<String> {
    let program = std::env::current_exe()?;
    // AppArmor reads the path as a pattern.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    let escape =
        |byte: &u8| if is_plain(*byte) { char::from(*byte).to_string() } else { format!("\\x{byte:02x}") };
    let pattern = String::from_iter(program.as_os_str().as_encoded_bytes().iter().map(escape));
    Ok(PROFILE.replace(&format!("potluck \"{PACKAGED}\""), &format!("{} \"{pattern}\"", name(&program))))
}

/// Each installation on a machine needs a profile of its own.
fn name(program: &Path) -> String {
    format!("potluck-{:?}", Hash::of(program.as_os_str().as_encoded_bytes()))
}

/// How to get user namespaces on this machine.
pub fn advice() -> String {
    match (fs::read_to_string(RESTRICTION).is_ok_and(|value| value.trim() == "1"), std::env::current_exe()) {
        (true, Ok(program)) => format!(
            "AppArmor denies user namespaces to programs without a profile, so run `potluck doctor --apparmor-profile | \
             sudo tee /etc/apparmor.d/{0} && sudo apparmor_parser --replace /etc/apparmor.d/{0}`",
            name(&program)
        ),
        _ => "allow user namespaces (sysctl user.max_user_namespaces), or see docs/deploying.md for a container".into(),
    }
}
