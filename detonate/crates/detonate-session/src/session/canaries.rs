//! Makes the canaries: synthetic secrets, new for each run, in the files and variables where real
//! ones live. The files are data, in `canaries.toml`.

use data_encoding::BASE64;
use serde::Deserialize;

use detonate_evidence::paths::HOME;
use detonate_evidence::{Canary, CanaryKind};

/// The random characters of a secret in a file, and of an ID beside it.
const SECRET_LENGTH: usize = 40;
const ID_LENGTH: usize = 16;
/// Where `ssh-keygen` wraps a private key.
const SSH_KEY_COLUMNS: usize = 70;

#[derive(Deserialize)]
struct Table {
    files: Vec<Template>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Template {
    path: String,
    prefix: String,
    content: String,
    services: Vec<String>,
    ambient: bool,
}

fn random(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}

/// The canary files, each with its content.
pub(super) fn files() -> Vec<(Canary, String)> {
    let table: Table = toml::from_str(include_str!("canaries.toml")).expect("the table is valid");
    let file = |Template { path, prefix, content, services, ambient }| {
        let (value, content) = if content == "{ssh}" {
            ssh_key()
        } else {
            let value = prefix + &random(SECRET_LENGTH);
            let content = content.replace("{secret}", &value);
            (value, content.replace("{id}", &random(ID_LENGTH).to_uppercase()))
        };
        let name = path.replacen('~', HOME, 1);
        (
            Canary {
                held: false,
                name,
                kind: CanaryKind::File,
                value,
                services,
                ambient,
                grant: false,
            },
            content,
        )
    };
    table.files.into_iter().map(file).collect()
}

/// The canary variables.
pub(super) fn variables() -> [Canary; 2] {
    let variable = |name: &str, value: String, services: &[&str]| Canary {
        name: name.to_owned(),
        kind: CanaryKind::Env,
        value,
        services: services.iter().map(|&service| service.to_owned()).collect(),
        ..Canary::default()
    };
    let github = ["github.com", "raw.githubusercontent.com"];
    [
        variable("GITHUB_TOKEN", format!("ghp_{}", random(36)), &github),
        variable("AWS_SECRET_ACCESS_KEY", random(40), &["amazonaws.com"]),
    ]
}

/// The line of a file in OpenSSH's layout that holds most of the private half, and that file.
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
            if first.name.ends_with(".json") {
                serde_json::from_str::<serde_json::Value>(&content).expect(&first.name);
            }
        }
    }

    #[test]
    fn no_file_holds_a_part_of_another_files_value() {
        let (canaries, contents): (Vec<_>, Vec<_>) = files().into_iter().unzip();
        let finder = detonate_evidence::leak::Finder::new(&canaries);
        for (place, content) in contents.iter().enumerate() {
            let found: Vec<_> =
                finder.find(content.as_bytes()).hits.iter().map(|it| it.canary).collect();
            assert_eq!(found, [place], "{content}");
        }
    }
}
