//! Starting a command: its user, directory, environment and pipes.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::{fd::AsFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    unistd::{Pid, User, geteuid, setgid, setuid},
};

use super::wire::Spec;

/// A started command. Its pipes do not block.
pub struct Spawned {
    /// Also its process group.
    pub pid: Pid,
    pub stdin: Option<PipeWriter>,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
}

/// Scripts count on cron or a login to set these, and a container or an init system may give the agent none.
static MISSING_LOGIN: LazyLock<Vec<(&str, OsString)>> = LazyLock::new(|| {
    let Ok(Some(User { name, dir, .. })) = User::from_uid(geteuid()) else { return Vec::new() };
    let login = [("HOME", dir.into()), ("USER", name.clone().into()), ("LOGNAME", name.into())];
    login.into_iter().filter(|(variable, _)| std::env::var_os(variable).is_none()).collect()
});

pub fn spawn(spec: &Spec) -> Result<Spawned, String> {
    let (program, arguments) = spec.argv.split_first().ok_or("argv is empty")?;
    let user = match spec.user.as_str() {
        "" => None,
        name => Some(
            User::from_name(name)
                .map_err(|error| format!("cannot look up user {name:?}: {error}"))?
                .ok_or_else(|| format!("there is no user {name:?} on the agent's machine"))?,
        ),
    };
    let mut command = Command::new(program);
    command.args(arguments).process_group(0);
    if let Some(user) = &user {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    } else {
        command.envs(MISSING_LOGIN.iter().cloned());
    }
    command.envs(&spec.env);
    if !spec.dir.is_empty() {
        let dir = directory(&spec.dir, user.as_ref())?;
        // The error of `spawn` would not tell a missing directory from a missing program.
        dir.join(".").metadata().map_err(|error| format!("cannot use directory {}: {error}", dir.display()))?;
        command.current_dir(dir);
    }
    start(command, spec, user.as_ref()).map_err(|error| format!("cannot run {program}: {error}"))
}

fn directory(dir: &str, user: Option<&User>) -> Result<PathBuf, String> {
    let Some(rest) = dir.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) else {
        return Ok(dir.into());
    };
    let home = user.map(|user| user.dir.clone()).or_else(std::env::home_dir);
    let home = home.ok_or_else(|| format!("cannot use directory {dir}: the agent's account has no home"))?;
    Ok(Path::new(&home).join(rest.trim_start_matches('/')))
}

fn start(mut command: Command, spec: &Spec, user: Option<&User>) -> io::Result<Spawned> {
    let _script_file = spec.script.as_deref().map(|script| pass_script(&mut command, script)).transpose()?;
    let pipe = || {
        let (read, write) = io::pipe()?;
        if let Some(user) = user {
            // Or the command could not open /dev/stdout.
            let _ = std::os::unix::fs::fchown(&read, Some(user.uid.as_raw()), None);
        }
        io::Result::Ok((read, write))
    };
    let ((stdout, stdout_end), (stderr, stderr_end)) = (pipe()?, pipe()?);
    let (stdin_end, stdin) = (!spec.stdin.is_empty()).then(pipe).transpose()?.unzip();
    for fd in [stdout.as_fd(), stderr.as_fd()].into_iter().chain(stdin.as_ref().map(AsFd::as_fd)) {
        fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    command.stdin(stdin_end.map_or_else(Stdio::null, Stdio::from)).stdout(stdout_end).stderr(stderr_end);
    if let Some(user) = user.filter(|user| user.uid != geteuid()) {
        become_user(&mut command, user)?;
    }
    let pid = Pid::from_raw(command.spawn()?.id() as i32);
    Ok(Spawned { pid, stdin, stdout, stderr })
}

/// Linux refuses an argument of 128 KiB, so such a script is passed as a file, which must be open until the spawn.
fn pass_script(command: &mut Command, script: &str) -> io::Result<Option<File>> {
    #[cfg(target_os = "linux")]
    if script.len() >= 128 * 1024 {
        use std::os::{fd::AsRawFd, unix::fs::FileExt};

        use nix::sys::memfd::{MFdFlags, memfd_create};
        let file = File::from(memfd_create(c"script", MFdFlags::empty())?);
        file.write_all_at(script.as_bytes(), 0)?;
        command.arg(format!("/proc/self/fd/{}", file.as_raw_fd()));
        return Ok(Some(file));
    }
    command.arg("-c").arg(script);
    Ok(None)
}

fn become_user(command: &mut Command, user: &User) -> io::Result<()> {
    let (name, uid, gid) = (std::ffi::CString::new(user.name.as_str())?, user.uid, user.gid);
    let change = move || {
        // SAFETY: `name` is a valid C string.
        nix::errno::Errno::result(unsafe { nix::libc::initgroups(name.as_ptr(), gid.as_raw() as _) })?;
        setgid(gid)?;
        Ok(setuid(uid)?)
    };
    // SAFETY: a keeper has one thread, so anything may be called after its fork.
    unsafe { command.pre_exec(change) };
    Ok(())
}
