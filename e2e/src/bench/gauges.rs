//! What Linux says of a process, and of the machine.

use std::{fs, time::Duration};

use crate::Process;

/// /proc counts CPU time in hundredths of a second on every architecture that Belfry builds for.
const TICK: Duration = Duration::from_millis(10);

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// What follows `name:` on its line.
fn field(path: &str, name: &str) -> String {
    let text = read(path);
    let value = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    value.map_or("unknown", |(_, value)| value.trim()).into()
}

fn bytes(path: &str, name: &str) -> u64 {
    field(path, name).trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

pub fn cpu(process: &Process) -> Duration {
    let stat = read(&format!("/proc/{}/stat", process.pid()));
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    TICK * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}

pub fn resident(process: &Process) -> u64 {
    bytes(&format!("/proc/{}/status", process.pid()), "VmRSS")
}

pub fn peak_resident(process: &Process) -> u64 {
    bytes(&format!("/proc/{}/status", process.pid()), "VmHWM")
}

/// The memory of a process and its children: each one's resident size added up, and with shared pages shared out.
pub fn family_memory(process: &Process) -> [u64; 2] {
    let pid = process.pid().to_string();
    let others = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let is_child = |other: &String| {
        fs::read_to_string(format!("/proc/{other}/status")).is_ok_and(|text| text.contains(&format!("PPid:\t{pid}\n")))
    };
    let family: Vec<_> = others.filter(is_child).chain([pid.clone()]).collect();
    ["Rss", "Pss"].map(|name| family.iter().map(|pid| bytes(&format!("/proc/{pid}/smaps_rollup"), name)).sum())
}

pub fn open_files(process: &Process) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count()
}

pub fn machine() -> String {
    let (model, kernel) = (field("/proc/cpuinfo", "model name"), read("/proc/sys/kernel/osrelease"));
    let (cores, memory) = (std::thread::available_parallelism().unwrap(), bytes("/proc/meminfo", "MemTotal") >> 30);
    format!("{cores} cores of {model}, {memory} GiB, Linux {}", kernel.trim())
}
