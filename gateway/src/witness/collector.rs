//! Keeps one witness up to date with the ledger, and keeps its latest cosignature.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use exeat_ledger::{
    Checkpoint, Ledger, Prover,
    witness::{HandoverProof, Request, stored},
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    client::{Answer, Client},
    trouble::Trouble,
};
use crate::{
    error::Result,
    metrics::{Metrics, WitnessMetrics},
    policy::Witness,
};

/// The least wait after a failure.
const RETRY: Duration = Duration::from_secs(1);
/// One request to learn the witness's size, one with it, and one in case it moved meanwhile.
const TRIES: usize = 3;

pub(super) struct Collector {
    name: String,
    client: Client,
    ledger: Arc<Ledger>,
    /// Locked while in use: work that a cancelled round left running ends before the next begins.
    dir: Arc<Mutex<PathBuf>>,
    file: PathBuf,
    metrics: WitnessMetrics,
    /// What `file` holds.
    kept: Option<Checkpoint>,
    /// The size that the witness is thought to have cosigned last.
    known: u64,
    /// The last trouble, so that one that lasts is logged once.
    complaint: Option<String>,
}

impl Collector {
    pub fn new(
        name: &str,
        witness: &Witness,
        dir: PathBuf,
        ledger: &Arc<Ledger>,
        metrics: &Metrics,
    ) -> Result<Self> {
        let file = dir.join(format!("{name}.{}", stored::COSIGNED));
        let earlier = stored::read(&file).ok();
        let mut collector = Self {
            name: name.into(),
            client: Client::new(witness)?,
            ledger: ledger.clone(),
            dir: Arc::new(dir.into()),
            file,
            metrics: metrics.witness(name, &Trouble::REASONS),
            kept: None,
            known: 0,
            complaint: None,
        };
        if let Some(earlier) = earlier.filter(|it| it.origin() == ledger.checkpoint().origin()) {
            collector.note(earlier);
        }
        Ok(collector)
    }

    pub async fn run(mut self, closed: CancellationToken) {
        let rounds = async {
            loop {
                self.round().await;
                let least = if self.complaint.is_some() { RETRY } else { Duration::ZERO };
                sleep(self.client.witness.every.max(least)).await;
            }
        };
        closed.run_until_cancelled(rounds).await;
        self.round().await;
    }

    async fn round(&mut self) {
        let checkpoint = self.ledger.checkpoint();
        if self.kept.as_ref().is_some_and(|kept| kept.is_same_tree(&checkpoint)) {
            return;
        }
        let outcome = self.collect(&checkpoint).await;
        let complaint = outcome.as_ref().err().map(Trouble::to_string);
        let (witness, is_news) = (&self.name, complaint != self.complaint);
        match &outcome {
            Err(trouble) if is_news && trouble.reason() == Trouble::CONFLICT => {
                tracing::error!(%witness, "{trouble}");
            }
            Err(trouble) if is_news => tracing::warn!(%witness, "{trouble}"),
            Ok(()) if is_news => tracing::info!(%witness, "the witness cosigns again"),
            _ => {}
        }
        if let Err(trouble) = outcome {
            self.metrics.failed(trouble.reason());
        }
        self.complaint = complaint;
    }

    async fn collect(&mut self, checkpoint: &Checkpoint) -> Result<(), Trouble> {
        match self.submit(checkpoint, None).await {
            Err(Trouble::UnknownKey) => {}
            outcome => return outcome,
        }
        // A later one may not be durable yet.
        let size = checkpoint.size();
        for (signed_over, proof) in self.on_disk(move |dir| HandoverProof::all(dir, size)).await? {
            match self.submit(&signed_over, Some(proof)).await {
                // It knows a later key already, or follows no handover.
                Err(Trouble::UnknownKey) => {}
                outcome => outcome?,
            }
        }
        self.submit(checkpoint, None).await
    }

    async fn submit(
        &mut self,
        checkpoint: &Checkpoint,
        handover: Option<HandoverProof>,
    ) -> Result<(), Trouble> {
        for _ in 0..TRIES {
            // If it seems to be further on, a request from zero has it say where it is.
            let old = if self.known <= checkpoint.size() { self.known } else { 0 };
            let (checkpoint, handover) = (checkpoint.clone(), handover.clone());
            let request = self.on_disk(move |dir| {
                let proof = Prover::new(dir).consistency(old, &checkpoint)?;
                Ok(proof.map(|proof| Request { old, proof, checkpoint, handover }))
            });
            let request = request.await?.ok_or_else(|| {
                Trouble::Local("the ledger's files do not fit its checkpoint; verify it".into())
            })?;
            match self.client.send(&request).await? {
                Answer::Cosigned(cosigned) => return self.keep(cosigned).await,
                Answer::OtherSize(size) if size > request.checkpoint.size() => {
                    return Err(Trouble::Ahead(size));
                }
                Answer::OtherSize(size) => self.known = size,
            }
        }
        Err(Trouble::BadAnswer("it answers 409 to the very size that it asks for"))
    }

    async fn keep(&mut self, cosigned: Checkpoint) -> Result<(), Trouble> {
        self.known = cosigned.size();
        let file = self.file.clone();
        let written = self.on_disk(move |_| stored::write(&file, &cosigned).map(|()| cosigned));
        written.await.map(|cosigned| self.note(cosigned))
    }

    fn note(&mut self, kept: Checkpoint) {
        if let Some(time) = kept.cosigned_by(&self.client.witness.key) {
            self.metrics.cosigned(kept.size(), time);
            (self.known, self.kept) = (kept.size(), Some(kept));
        }
    }

    /// On a thread of its own, since the runtime would wait for one of its pool at the stop.
    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, exeat_ledger::Error> + Send + 'static,
    ) -> Result<T, Trouble> {
        let ((done, outcome), dir) = (oneshot::channel(), self.dir.clone());
        let local = |error: &dyn std::error::Error| Trouble::Local(error.to_string());
        let thread = thread::Builder::new().name("witness".into());
        thread.spawn(move || drop(done.send(work(&dir.lock())))).map_err(|error| local(&error))?;
        outcome.await.map_err(|error| local(&error))?.map_err(|error| local(&error))
    }
}
