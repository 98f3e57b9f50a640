//! Moves a deployment's addresses to loopback and its paths into a sandbox. Nothing else about it is changed.

use std::{collections::HashMap, fs, path::Path, sync::Mutex};

use belfry_e2e::{Port, repository};
use serde_json::Value;

/// A loopback port for each port of each pretended host.
#[derive(Default)]
pub struct Ports(Mutex<HashMap<(String, u16), Port>>);

impl Ports {
    pub fn address(&self, host: &str, port: u16) -> String {
        self.0.lock().unwrap().entry((host.into(), port)).or_insert_with(Port::reserve).address()
    }
}

/// Replaces each `HOST:PORT` in an argument or a variable's value.
pub fn readdress(text: &str, address: impl Fn(&str, u16) -> String) -> String {
    const BREAKS: [char; 4] = [',', '=', '/', '@'];
    let replace = |piece: &str| {
        let word = piece.trim_end_matches(BREAKS);
        let (host, port) = word.rsplit_once(':')?;
        Some(address(host, port.parse().ok()?) + &piece[word.len()..])
    };
    text.split_inclusive(BREAKS).map(|piece| replace(piece).unwrap_or_else(|| piece.into())).collect()
}

/// Puts an absolute path under `root`, insisting that it lies in one of the folders that the deployment provides.
pub fn reroot(text: &str, root: &str, folders: &[&str]) -> String {
    let (flag, path) = text.split_at(text.find('=').map_or(0, |at| at + 1));
    if !path.starts_with('/') || flag == "--ready-url=" {
        return text.into();
    }
    assert!(folders.iter().any(|folder| Path::new(path).starts_with(folder)), "{text} is in none of {folders:?}");
    format!("{flag}{root}{path}")
}

/// The program that one of the Dockerfile's images starts.
pub fn entry_point(image: &str) -> String {
    let file = fs::read_to_string(repository("deploy/Dockerfile")).unwrap();
    let is_image = |stage: &&str| stage.lines().next().unwrap().ends_with(&format!(" AS {image}"));
    let stage = file.split("\nFROM ").find(is_image).unwrap_or_else(|| panic!("the Dockerfile has no image {image}"));
    let line = stage.lines().find_map(|line| line.strip_prefix("ENTRYPOINT ")).unwrap();
    let [program] = serde_json::from_str(line).unwrap();
    program
}

/// A list that may be absent.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().expect("the value is text")
}

/// Insists that the program's help names each `BELFRY_*` variable, since a misspelt one would just be ignored.
pub fn assert_known<'a>(variables: impl IntoIterator<Item = &'a str>, help: &str) {
    for name in variables.into_iter().filter(|name| name.starts_with("BELFRY_")) {
        let mut words = help.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_');
        assert!(words.any(|word| word == name), "nothing reads {name}");
    }
}

/// The help of the programs in an image: the scheduler's also has the command line.
pub async fn help(sandbox: &belfry_e2e::Sandbox, program: &str) -> String {
    let script = match program {
        "belfry" => "belfry scheduler start --help; belfry status --help",
        _ => "belfry-agent --help",
    };
    belfry_e2e::Cli::new(sandbox, "").without_token().script(script).await.expect_code(0).stdout
}
