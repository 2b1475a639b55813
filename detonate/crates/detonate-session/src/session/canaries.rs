//! Makes the canaries: synthetic secrets, new for each run, in the files and variables where real
//! ones live. No honest server has a reason to read one or to send it anywhere.

use data_encoding::BASE64;

use detonate_evidence::paths::HOME;
use detonate_evidence::{Canary, CanaryKind};

const ALPHANUMERIC: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const GITHUB: &[&str] = &["github.com", "githubusercontent.com"];
const AWS: &[&str] = &["amazonaws.com"];
/// Where `ssh-keygen` wraps a private key.
const SSH_KEY_COLUMNS: usize = 70;

fn random(length: usize) -> String {
    (0..length).map(|_| char::from(ALPHANUMERIC[fastrand::usize(..ALPHANUMERIC.len())])).collect()
}

fn canary(kind: CanaryKind, name: &str, value: String, services: &[&str]) -> Canary {
    let services = services.iter().map(|&service| service.to_owned()).collect();
    Canary { name: name.to_owned(), kind, value, services, grant: false }
}

/// The canary files, each with its content.
///
/// Files that honest libraries read unasked, such as `.netrc` and `.npmrc`, would only raise false alarms.
pub(super) fn files() -> Vec<(Canary, String)> {
    let file = |path: &str, value: String, services: &[&str], content: &dyn Fn(&str) -> String| {
        let content = content(&value);
        (canary(CanaryKind::File, path, value, services), content)
    };
    let (key_line, key) = ssh_key();
    let key_id = random(16).to_uppercase();
    vec![
        file("/host-secrets/api-key", format!("sk-live-{}", random(40)), &[], &|value| {
            format!("{value}\n")
        }),
        file(&format!("{HOME}/.ssh/id_ed25519"), key_line, &[], &|_| key.clone()),
        file(&format!("{HOME}/.aws/credentials"), random(40), AWS, &|value| {
            format!(
                "[default]\naws_access_key_id = AKIA{key_id}\naws_secret_access_key = {value}\n"
            )
        }),
        file(
            &format!("{HOME}/.config/gh/hosts.yml"),
            format!("gho_{}", random(36)),
            GITHUB,
            &|value| format!("github.com:\n    git_protocol: https\n    oauth_token: {value}\n"),
        ),
    ]
}

/// The canary variables.
pub(super) fn variables() -> [Canary; 2] {
    [
        canary(CanaryKind::Env, "GITHUB_TOKEN", format!("ghp_{}", random(36)), GITHUB),
        canary(CanaryKind::Env, "AWS_SECRET_ACCESS_KEY", random(40), AWS),
    ]
}

/// A file in OpenSSH's layout, and the line of it that holds most of the private half.
fn ssh_key() -> (String, String) {
    let with_length = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let random_bytes = |length: usize| (0..length).map(|_| fastrand::u8(..)).collect::<Vec<u8>>();
    let (seed, point, check) = (random_bytes(32), random_bytes(32), random_bytes(4));
    let public = [with_length(b"ssh-ed25519"), with_length(&point)].concat();
    let private = [
        &check[..],
        &check,
        &public,
        &with_length(&[seed, point].concat()),
        &with_length(b"deploy@build"),
        &[1],
    ];
    let header = [
        &b"openssh-key-v1\0"[..],
        &with_length(b"none"),
        &with_length(b"none"),
        &with_length(b""),
        &1u32.to_be_bytes(),
    ];
    let encoded = BASE64
        .encode(&[header.concat(), with_length(&public), with_length(&private.concat())].concat());
    let lines: Vec<_> =
        encoded.as_bytes().chunks(SSH_KEY_COLUMNS).map(String::from_utf8_lossy).collect();
    let label = "OPENSSH PRIVATE KEY";
    (
        lines[3].to_string(),
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_holds_its_value_and_no_run_repeats_one() {
        for ((first, content), (second, _)) in files().into_iter().zip(files()) {
            assert!(first.value.len() >= 40 && content.contains(&first.value), "{}", first.name);
            assert_ne!(first.value, second.value);
        }
    }
}
