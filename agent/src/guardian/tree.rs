//! Finding, signalling and reaping this process's descendants.

use std::{collections::BTreeMap, fs, os::unix::process::ExitStatusExt, process::ExitStatus};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill, killpg},
    unistd::{Pid, getpid},
};

pub struct Process {
    pub pid: Pid,
    group: Pid,
}

/// Makes orphaned descendants this process's children, so that none gets away by `setsid` or by forking twice.
pub fn adopt_orphans(name: &std::ffi::CStr) -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    return nix::sys::prctl::set_name(name).and_then(|()| nix::sys::prctl::set_child_subreaper(true));
    #[cfg(not(target_os = "linux"))]
    {
        let _ = name;
        Ok(())
    }
}

/// Reaps the children that have ended. True if others remain.
pub fn reap(mut ended: impl FnMut(Pid, ExitStatus)) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: `status` is a valid place. nix's wrapper would lose a child that died of a real-time signal.
        match unsafe { nix::libc::waitpid(-1, &mut status, nix::libc::WNOHANG) } {
            0 => return true,
            -1 if Errno::last() == Errno::EINTR => {}
            -1 => return false,
            pid => ended(Pid::from_raw(pid), ExitStatus::from_raw(status)),
        }
    }
}

/// All descendants, parents first, but for those under the children that `spare` picks. `None` without a usable /proc.
pub fn descendants(spare: impl Fn(Pid) -> bool) -> Option<Vec<Process>> {
    // The /proc of another PID namespace would name strangers.
    fs::read_link("/proc/self").ok().filter(|link| link.as_os_str() == getpid().to_string().as_str())?;
    let mut children = BTreeMap::<Pid, Vec<Process>>::new();
    for entry in fs::read_dir("/proc").ok()?.flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw)
            && let Some((parent, group)) = parent_and_group(pid)
        {
            children.entry(parent).or_default().push(Process { pid, group });
        }
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    found.retain(|child| !spare(child.pid));
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    Some(found)
}

fn parent_and_group(pid: Pid) -> Option<(Pid, Pid)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the last ')' may hold anything.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut ids = fields.split_whitespace().skip(1).map(|id| id.parse().ok().map(Pid::from_raw));
    Some((ids.next()??, ids.next()??))
}

/// Sends each signal once to every descendant. `group` is the command's process group.
pub fn signal_all(group: Pid, signals: &[Signal]) {
    let found = descendants(|_| false);
    for &signal in signals {
        // Signalling the group also catches what it forked since the scan. An empty group's id may be reused.
        if found.as_ref().is_none_or(|found| found.iter().any(|process| process.group == group)) {
            let _ = killpg(group, signal);
        }
        for process in found.iter().flatten().filter(|process| process.group != group) {
            let _ = kill(process.pid, signal);
        }
    }
}
