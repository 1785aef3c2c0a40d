//! Asks the questions of a probe, a CDS scan or an ALIAS: over UDP, and over TCP where an answer does not fit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use zone_manager::{CdsScan, Probe, Question, Reception, Resolution};

use super::XfrClient;
use super::udp::connect;

/// One lost datagram must not hide a server that is ahead of us.
const UDP_TRIES: usize = 2;
const UDP_TIMEOUT: Duration = Duration::from_secs(1);
const TCP_TIMEOUT: Duration = Duration::from_secs(2);
/// Above what the request announces, for a server that sends more.
const MAX_DATAGRAM_LEN: usize = 4096;

impl XfrClient {
    pub(crate) async fn probe(self: Arc<Self>, mut probe: Box<Probe>) {
        probe.questions = self.put_questions(std::mem::take(&mut probe.questions)).await;
    }

    pub(crate) async fn resolve(self: Arc<Self>, mut resolution: Box<Resolution>) {
        while let questions = resolution.next_questions()
            && !questions.is_empty()
        {
            resolution.take_answers(self.put_questions(questions).await);
        }
    }

    pub(crate) async fn scan_cds(self: Arc<Self>, mut scan: Box<CdsScan>) {
        while let Some(questions) = scan.next_questions() {
            scan.take_answers(self.put_questions(questions).await);
            tokio::task::yield_now().await;
        }
    }

    /// Asks all at once, and gives them back in their order.
    async fn put_questions(self: &Arc<Self>, questions: Vec<Question>) -> Vec<Question> {
        let mut tasks = JoinSet::new();
        for (at, mut question) in questions.into_iter().enumerate() {
            let client = self.clone();
            tasks.spawn(async move {
                if let Err(error) = client.put_question(&mut question).await {
                    question.fail(format!("{error:#}"));
                }
                (at, question)
            });
        }
        let mut asked = tasks.join_all().await;
        asked.sort_by_key(|&(at, _)| at);
        asked.into_iter().map(|(_, question)| question).collect()
    }

    async fn put_question(&self, question: &mut Question) -> anyhow::Result<()> {
        if question.peer.tls.is_none()
            && ask_over_udp(question).await? != Some(Reception::Truncated)
        {
            return Ok(());
        }
        let answered = timeout(TCP_TIMEOUT, self.ask_over_tcp(question)).await;
        answered.unwrap_or(Ok(())).context("over TCP")
    }

    async fn ask_over_tcp(&self, question: &mut Question) -> anyhow::Result<()> {
        let mut connection = self.connections.connect(&question.peer).await?;
        connection.send(&question.request).await?;
        loop {
            match question.receive(connection.receive().await?) {
                Reception::Stray => {}
                Reception::Truncated => bail!("the answer is truncated"),
                Reception::Done => return Ok(()),
            }
        }
    }
}

/// Gives nothing if no reply comes.
async fn ask_over_udp(question: &mut Question) -> anyhow::Result<Option<Reception>> {
    let (socket, mut buffer) = (connect(&question.peer)?, [0; MAX_DATAGRAM_LEN]);
    for _ in 0..UDP_TRIES {
        socket.send(&question.request).await?;
        let deadline = Instant::now() + UDP_TIMEOUT;
        while let Ok(len) = timeout_at(deadline, socket.recv(&mut buffer)).await {
            match question.receive(&buffer[..len?]) {
                Reception::Stray if Instant::now() < deadline => {}
                Reception::Stray => break,
                reception => return Ok(Some(reception)),
            }
        }
    }
    Ok(None)
}
