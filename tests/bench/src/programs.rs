//! The processes of a run: our own servers, and the real `exeat` and `exeat-audit`.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::Result;

const POLICY: &str = r#"
[server]
listen = "127.0.0.1:0"
metrics = "127.0.0.1:0"
rate = "1000000/s"

[sources.crm]
kind = "mcp"
url = "http://SOURCE/mcp"

[tools.list_bookings]
source = "crm"
effect = "read"
params = ["status", "page"]
bind = { tenant_id = "{tenant}" }
fields = ["bookings[].id", "bookings[].status", "bookings[].from", "bookings[].total", "bookings[].extra.branch"]
redact = ["bookings[].phone"]
subjects.customer = ["bookings[].customer_id"]
cursor = "next_page"

[catalogues.all]
tools = ["*"]
"#;

/// Killed when dropped.
pub struct Server {
    process: Child,
    pub address: String,
}

pub struct Deployment {
    folder: TempDir,
    pub key: String,
}

pub fn peak_mib(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kib.ok_or("no VmHWM")?.parse::<f64>()? / 1024.0)
}

impl Server {
    pub fn own(arguments: &[&str]) -> Result<Self> {
        Self::start(Command::new(env::current_exe()?).args(arguments))
    }

    pub fn peak_mib(&self) -> Result<f64> {
        peak_mib(self.process.id())
    }

    fn start(command: &mut Command) -> Result<Self> {
        let mut server =
            Self { process: command.stderr(Stdio::piped()).spawn()?, address: String::new() };
        let mut log = BufReader::new(server.process.stderr.take().ok_or("no stderr")?)
            .lines()
            .map_while(std::io::Result::ok);
        let address =
            |line: String| Some(line.split_once("mcp=http://")?.1.split_once('/')?.0.to_owned());
        server.address = log.find_map(address).ok_or("the server did not start")?;
        std::thread::spawn(|| log.for_each(|line| eprintln!("{line}")));
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Deployment {
    /// Beside the build, since the temporary folder may be in memory, where a sync costs nothing.
    pub fn create(source: &str) -> Result<Self> {
        let mut deployment = Self {
            folder: TempDir::new_in(env::current_exe()?.with_file_name(""))?,
            key: String::new(),
        };
        fs::write(deployment.folder.path().join("exeat.toml"), POLICY.replace("SOURCE", source))?;
        deployment.output("exeat", "init .")?;
        deployment.key = deployment.output(
            "exeat",
            "key mint --tenant north --agent bench --user u-1 --role clerk --catalogue all",
        )?;
        Ok(deployment)
    }

    pub fn serve(&self) -> Result<Server> {
        Server::start(&mut self.command("exeat", "serve")?)
    }

    pub fn sync_time(&self) -> Result<Duration> {
        let mut file = fs::File::create(self.folder.path().join("probe"))?;
        let mut times = Vec::new();
        for _ in 0..1000 {
            let started = Instant::now();
            file.write_all(&[b'x'; 1024]).and_then(|()| file.sync_data())?;
            times.push(started.elapsed());
        }
        Ok(*times.select_nth_unstable(500).1)
    }

    /// `query` gives only entries that verify.
    pub fn released_calls(&self) -> Result<usize> {
        let mut query = self
            .command("exeat-audit", "query --outcome released --format json")?
            .stdout(Stdio::piped())
            .spawn()?;
        let count = BufReader::new(query.stdout.take().ok_or("no stdout")?).lines().count();
        if query.wait()?.success() { Ok(count) } else { Err("the ledger does not verify".into()) }
    }

    fn output(&self, program: &str, arguments: &str) -> Result<String> {
        let output = self.command(program, arguments)?.output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    fn command(&self, program: &str, arguments: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?.with_file_name(program));
        command
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env("XDG_STATE_HOME", self.folder.path().join("state"))
            .env("XDG_CACHE_HOME", self.folder.path().join("cache"));
        Ok(command)
    }
}
