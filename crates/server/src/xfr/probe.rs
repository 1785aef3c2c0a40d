//! Asks the questions of a probe: over UDP, and over TCP where an answer does not fit.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;
use zone_manager::{Probe, Question, Reception};

use super::XfrClient;
use super::notify::connect;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Above what the request announces, for a server that sends more.
const MAX_DATAGRAM_LEN: usize = 4096;

impl XfrClient {
    pub(crate) async fn probe(self: Arc<Self>, mut probe: Box<Probe>) {
        let mut tasks = JoinSet::new();
        for (at, mut question) in probe.questions.drain(..).enumerate() {
            let client = self.clone();
            tasks.spawn(async move {
                if let Ok(Err(error)) =
                    timeout(ANSWER_TIMEOUT, client.put_question(&mut question)).await
                {
                    question.fail(format!("{error:#}"));
                }
                (at, question)
            });
        }
        let mut asked = tasks.join_all().await;
        asked.sort_by_key(|&(at, _)| at);
        probe.questions = asked.into_iter().map(|(_, question)| question).collect();
    }

    async fn put_question(&self, question: &mut Question) -> anyhow::Result<()> {
        if question.peer.tls.is_none() {
            let (socket, mut buffer) = (connect(&question.peer)?, [0; MAX_DATAGRAM_LEN]);
            socket.send(&question.request).await?;
            loop {
                let len = socket.recv(&mut buffer).await?;
                match question.receive(&buffer[..len]) {
                    Reception::Stray => {}
                    Reception::Truncated => break,
                    Reception::Done => return Ok(()),
                }
            }
        }
        let mut connection = self.connections.connect(&question.peer).await?;
        connection.send(&question.request).await?;
        while question.receive(connection.receive().await?) != Reception::Done {}
        Ok(())
    }
}
