//! Child processes that can be killed, frozen and restarted, and that die with the test.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};

use nix::{
    sys::signal::{SigHandler, Signal, kill, signal},
    unistd::Pid,
};

use crate::{Sandbox, wait_for};

/// A handle on a running program. The program is killed when the last clone goes.
#[derive(Clone)]
pub struct Process(Arc<Shared>);

struct Shared {
    name: String,
    log: String,
    command: Arc<Mutex<Command>>,
    child: Mutex<Owned>,
    sandbox: Sandbox,
}

impl Process {
    /// Starts `command`, with both of its outputs added to `logs/NAME.log`.
    pub fn spawn(sandbox: &Sandbox, name: &str, mut command: Command) -> Self {
        let log = sandbox.path(&format!("logs/{name}.log"));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let command = tied_to_this_process(command);
        let child = Mutex::new(launch(&command));
        Self(Arc::new(Shared { name: name.into(), log, command, child, sandbox: sandbox.clone() }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.0.sandbox
    }

    pub fn pid(&self) -> u32 {
        self.child().0.id()
    }

    /// What it has written so far, over all of its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.0.log).unwrap()).into()
    }

    pub async fn wait_for_log(&self, text: &str) {
        let what = format!("{} writes {text:?}", self.name());
        wait_for(&what, async || if self.log().contains(text) { Ok(()) } else { Err(self.log_tail()) }).await;
    }

    /// Its exit code, or 128 plus the signal that ended it. `None` while it runs.
    pub fn exit_code(&self) -> Option<i32> {
        self.child().exit_code()
    }

    pub fn is_running(&self) -> bool {
        self.exit_code().is_none()
    }

    #[track_caller]
    pub fn assert_running(&self) {
        if let Some(code) = self.exit_code() {
            panic!("{} exited with {code}: {:#?}", self.name(), self.log_tail());
        }
    }

    pub async fn wait_for_exit(&self) -> i32 {
        wait_for(&format!("{} exits", self.name()), async || self.exit_code().ok_or_else(|| self.log_tail())).await
    }

    /// Does nothing once it has exited, since its id may be another's by then.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child();
        if child.exit_code().is_none() {
            kill(Pid::from_raw(child.0.id().cast_signed()), signal).unwrap();
        }
    }

    /// `kill -9`. It is gone when this returns.
    pub fn kill(&self) {
        self.child().end();
    }

    pub fn term(&self) {
        self.signal(Signal::SIGTERM);
    }

    /// Ctrl-C.
    pub fn interrupt(&self) {
        self.signal(Signal::SIGINT);
    }

    /// TERM, and then its exit code.
    pub async fn stop(&self) -> i32 {
        self.term();
        self.wait_for_exit().await
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Kills it if it still runs, and starts the same command again: so on the same port and data.
    pub fn restart(&self) {
        let mut child = self.child();
        child.end();
        *child = launch(&self.0.command);
    }

    fn child(&self) -> MutexGuard<'_, Owned> {
        self.0.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log_tail(&self) -> Vec<String> {
        let lines: Vec<_> = self.log().lines().map(String::from).collect();
        lines[lines.len().saturating_sub(15)..].into()
    }
}

/// What a finished command left.
#[derive(Debug, Clone)]
pub struct Output {
    pub command: String,
    /// The exit code, or 128 plus the signal that ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end, with `input` on its standard input.
    pub async fn of(mut command: Command, input: impl AsRef<[u8]>) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        // Files never fill up, and a grandchild that keeps one open holds nobody up.
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
        command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let mut child = launch(&tied_to_this_process(command));
        let code = wait_for(&format!("`{line}` ends"), async || child.exit_code().ok_or("it still runs")).await;
        let [stdout, stderr] = [stdout, stderr].map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| io::copy(&mut file, &mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Self { command: line, code, stdout, stderr }
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code}: {self:#?}");
        self
    }

    /// Insists that it exited with `code`, and that its standard error has each of `words`.
    #[track_caller]
    pub fn expect_error(self, code: i32, words: &[&str]) -> Self {
        assert!(words.iter().all(|word| self.stderr.contains(word)), "expected {words:?} on stderr: {self:#?}");
        self.expect_code(code)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}): {self:#?}"),
        }
    }
}

/// Whether a process that is no child of the test, such as a job's, still runs. A zombie does not.
pub fn is_alive(pid: u32) -> bool {
    let is_zombie = |stat: String| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'));
    kill(Pid::from_raw(pid.cast_signed()), None).is_ok()
        && !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(is_zombie)
}

struct Owned(Child);

impl Owned {
    fn exit_code(&mut self) -> Option<i32> {
        let status = self.0.try_wait().unwrap()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    fn end(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.end();
    }
}

/// A test that is itself killed runs no destructors, so on Linux the kernel is asked to end its children.
fn tied_to_this_process(mut command: Command) -> Arc<Mutex<Command>> {
    // SAFETY: between fork and exec this only makes system calls, and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            // Tests that were started in the background ignore these, and a script cannot trap what it inherits so.
            for inherited in [Signal::SIGINT, Signal::SIGQUIT] {
                signal(inherited, SigHandler::SigDfl)?;
            }
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(())
        });
    }
    Arc::new(Mutex::new(command))
}

/// The kernel's "parent" is the thread that forked, so all children come from one that lasts.
fn launch(command: &Arc<Mutex<Command>>) -> Owned {
    type Order = (Arc<Mutex<Command>>, mpsc::Sender<io::Result<Child>>);
    static PARENT: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (orders, queue) = mpsc::channel::<Order>();
        thread::spawn(move || queue.iter().for_each(|(command, done)| _ = done.send(command.lock().unwrap().spawn())));
        orders
    });
    let (done, started) = mpsc::channel();
    PARENT.send((command.clone(), done)).unwrap();
    Owned(started.recv().unwrap().unwrap_or_else(|error| {
        let program = command.lock().unwrap().get_program().to_owned();
        panic!("cannot start {program:?}: {error}; ./scripts/test fetches the tools that tests need")
    }))
}
