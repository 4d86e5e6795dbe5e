//! `serve`: a read-only console in the browser, over the same library as the commands.

mod address;
mod changes;
mod door;
mod follow;
mod page;
mod routes;
mod screens;
mod standing;
mod work;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, thread, time::Duration};

use clap::Args;
use exeat_audit::{Exit, Failure, Inputs, Result, verify::AnchorFiles};

use self::{
    door::{Door, VisitLog},
    follow::Follower,
    routes::Console,
};
use crate::{
    output::{self, escape},
    service::{self, Service},
};

/// This is time enough for a large download, and frees the place of a client that never reads.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct Arguments {
    /// The address and port to listen on. Beyond loopback it needs TLS, --host and --person
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8753")]
    listen: SocketAddr,
    /// Give this person an address with a token of their own; repeat it for several
    #[arg(long, value_name = "NAME")]
    person: Vec<String>,
    /// The name by which browsers reach the console, such as audit.example.com
    #[arg(long, value_name = "NAME", value_parser = door::host_name)]
    host: Option<String>,
    /// The TLS certificate and its chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Where to record who looked at what [default: ~/.local/state/exeat-audit/console.log]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    anchors: AnchorFiles,
}

pub fn run(inputs: Inputs, arguments: Arguments) -> Result<Exit> {
    arguments.check_reach()?;
    let Arguments { listen, person, host, tls_certificate, tls_key, log, anchors } = arguments;
    let tls = tls_certificate.zip(tls_key).map(|(chain, key)| service::tls(&chain, &key));
    let (tls, log) = (tls.transpose()?, VisitLog::open(log)?);

    let mut service = Service::new()?;
    let (listener, bound) = service.listen(listen)?;
    let (door, addresses) = Door::new(bound, host, tls.is_some(), &person);
    let lines = addresses.iter().map(|(name, url)| format!("  {}: {url}\n", escape(name)));
    output::print(&format!(
        "The console is open until you press Ctrl-C. Each address lets its holder in:\n\n{}\n\
         Who looks at what is recorded in {}\n",
        lines.collect::<String>(),
        escape(&log.path.to_string_lossy()),
    ))?;

    let anchors = AnchorFiles { memory_only_accuses: true, ..anchors };
    let follower = Arc::new(Follower::new(inputs, anchors));
    let following = follower.clone();
    let following = thread::spawn(move || following.run());
    let console = Arc::new(Console { door, log, follower, following });
    let answering = console.clone();
    service.serve(listener, tls, PATIENCE, move |request, peer| {
        let console = answering.clone();
        async move { console.answer(request, peer).await }
    });
    service.until_stopped(console.keep_tidy());
    Ok(Exit::Success)
}

impl Arguments {
    fn check_reach(&self) -> Result<()> {
        let Self { listen, person, host, tls_key, .. } = self;
        let needs = [
            ("--tls-certificate and --tls-key", tls_key.is_none()),
            ("--host with the name in the certificate", host.is_none()),
            ("--person for each reader", person.is_empty()),
        ];
        let lacking: Vec<_> = needs.iter().filter(|it| it.1).map(|it| it.0).collect();
        if !listen.ip().to_canonical().is_loopback() && !lacking.is_empty() {
            let lacking = lacking.join(", ");
            return Err(Failure::Unanswerable(format!(
                "other computers can reach {listen}, so the console needs {lacking}"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Arguments, address::Address};

    #[test]
    fn beyond_loopback_it_needs_tls_a_name_and_people() {
        let check = |options: &[&str]| {
            let arguments = Address::new("", options.join("&").as_bytes()).parse::<Arguments>();
            arguments.unwrap().check_reach().map_err(|failure| failure.to_string())
        };
        let (all, tls) = ("listen=0.0.0.0:1", "tls-certificate=c&tls-key=k");
        assert_eq!(check(&[]), Ok(()));
        assert_eq!(check(&[all, tls, "host=h", "person=p"]), Ok(()));
        assert!(check(&[all, "host=h", "person=p"]).unwrap_err().ends_with("--tls-key"));
        assert!(check(&[all, tls, "person=p"]).unwrap_err().contains("needs --host"));
        assert!(check(&[all, tls, "host=h"]).unwrap_err().contains("needs --person"));
    }
}
