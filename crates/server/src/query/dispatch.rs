//! NOTIFY, UPDATE, transfer requests, and queries with a TSIG or an EXPIRE option.
//!
//! The thread that received a request checks its TSIG and the zone's access list. Only a request
//! that passes becomes a task, so a flood of others cannot crowd it out.

use std::cell::{OnceCell, RefCell};
use std::net::IpAddr;
use std::sync::Arc;

use answer::{Client, CookieStatus, Outcome, Responder, Transport};
use arc_swap::ArcSwap;
use config::UpdateClient;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::block_in_place;
use transfer::{Frames, ReplyWriter, serial_in};
use wire::tsig::{self, Signer};
use wire::{
    Header, Message, Name, NameBuf, Opcode, Query, Rcode, Rtype, Section, Serial, Sig0, Writer,
    edns,
};
use zone_manager::{NotifyRefusal, UpdateKey, check_update_access};

use super::sig0;
use crate::dnstap::Dnstap;
use crate::metrics::{Counters, TransferCounters};
use crate::request::{Denial, Origin, Request};
use crate::service::{Service, unix_now};
use crate::update::UpdateQueues;
use crate::xfr::{OutgoingTransfers, Part, ReplyStream, UpdateForwarder};
use crate::zones::Zones;

/// How many requests over UDP may wait in each queue. More are dropped, and are sent again.
const MAX_QUEUED: usize = 4096;

pub(crate) struct Dispatcher {
    pub(crate) outgoing: OutgoingTransfers,
    pub(crate) forwarder: UpdateForwarder,
    pub(crate) dnstap: Arc<Dnstap>,
    zones: Zones,
    updates: Arc<UpdateQueues>,
    counters: Arc<TransferCounters>,
    runtime: Handle,
    service: Arc<ArcSwap<Service>>,
    /// For NOTIFY and UPDATE over UDP.
    change_queue: Arc<Semaphore>,
    /// For the rest over UDP. It is apart because anyone can send a query with an EXPIRE option, or
    /// an update whose signature is not checked yet.
    query_queue: Arc<Semaphore>,
    /// Forged SIG(0)s can take one thread, and no more.
    verifying: Semaphore,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Notify,
    Update,
    Sig0Update,
    ForwardedUpdate,
    Transfer,
    Query,
}

/// A request that has passed [`Dispatcher::check`].
pub(crate) struct Accepted {
    bytes: Vec<u8>,
    kind: Kind,
    pub(crate) origin: Origin,
    reply_writer: ReplyWriter,
    signer: Option<Signer>,
    has_valid_cookie: bool,
}

/// A reply, or the last part of a transfer.
pub(crate) struct Response {
    pub(crate) frames: Frames,
    pub(crate) rcode: Rcode,
    /// Whether a cookie or a TSIG shows that the client's address is not forged.
    pub(crate) is_verified: bool,
}

impl Dispatcher {
    /// Requests become tasks of the runtime that this is called in.
    pub(super) fn new(
        zones: &Zones,
        counters: Arc<TransferCounters>,
        service: Arc<ArcSwap<Service>>,
    ) -> Self {
        Self {
            outgoing: OutgoingTransfers::new(zones.clone(), counters.clone(), service.clone()),
            forwarder: UpdateForwarder::default(),
            dnstap: Dnstap::new(service.clone()),
            verifying: Semaphore::new(1),
            zones: zones.clone(),
            updates: UpdateQueues::new(zones.clone()),
            counters,
            runtime: Handle::current(),
            service,
            change_queue: Arc::new(Semaphore::new(MAX_QUEUED)),
            query_queue: Arc::new(Semaphore::new(MAX_QUEUED)),
        }
    }

    /// Checks a request's TSIG (RFC 8945 §5.2), its EDNS and its client's access. It never blocks.
    #[cold]
    pub(super) fn check(
        &self,
        service: &Service,
        query: &Query<'_>,
        origin: Origin,
    ) -> Result<Box<Accepted>, Response> {
        let origin = Origin { address: origin.address.to_canonical(), ..origin };
        let cookie = service.judge_cookie(query, origin.address);
        let (has_malformed_cookie, cookie) = (cookie == Some(None), cookie.flatten());
        let has_valid_cookie =
            cookie.is_some_and(|cookie| cookie.cookie_status == CookieStatus::Valid);
        let reply_writer = |tsig_len| {
            ReplyWriter::new(query, service.settings.edns_size, tsig_len)
                .with_cookie(cookie.as_ref().map(|cookie| &cookie.option[..]))
                .with_padding(origin.transport.is_encrypted())
                .with_keepalive(
                    origin.transport.has_keepalive().then_some(service.settings.keepalive),
                )
        };
        let key = OnceCell::new();
        let find_key = |name: &Name| key.get_or_init(|| self.zones.tsig_key(name)).as_deref();
        let verify =
            |start| tsig::verify_request(query.message, start, find_key, unix_now().into());
        let mut verified = query.tsig_start.map(verify).transpose();
        let known_key = verified.as_ref().ok().and_then(Option::as_ref).map(|it| it.key().name());
        let is_forwarded = self.is_forwarded(query, origin, known_key);
        // The primary may have a key that we lack (RFC 8945 §5.5).
        if is_forwarded
            && verified
                .as_ref()
                .is_err_and(|it| matches!(it.fault(), Some((tsig::Fault::BADKEY, _))))
        {
            verified = Ok(None);
        }
        let signer = verified.map_err(|rejection| {
            self.counters.tsig_failures.raise();
            if let Some((fault, key)) = rejection.fault().filter(|_| self.zones.may_warn()) {
                self.warn(origin.address, None, Some(key), format!("a request fails with {fault}"));
            }
            let rcode = rejection.rcode();
            let frames = reply_writer(0).bare(rcode, None).rejected(rejection);
            Response { frames, rcode, is_verified: has_valid_cookie }
        })?;

        let kind = match (query.header.opcode(), query.question.map(|question| question.qtype)) {
            (Opcode::NOTIFY, _) => Kind::Notify,
            (Opcode::UPDATE, _) if is_forwarded => Kind::ForwardedUpdate,
            (Opcode::UPDATE, _) if Sig0::of(query).is_some() => Kind::Sig0Update,
            (Opcode::UPDATE, _) => Kind::Update,
            (_, Some(Rtype::AXFR | Rtype::IXFR)) => Kind::Transfer,
            _ => Kind::Query,
        };
        let reply_writer = reply_writer(signer.as_ref().map_or(0, Signer::wire_len));
        let bytes = query.message.to_vec();
        let accepted = Accepted { bytes, kind, origin, reply_writer, signer, has_valid_cookie };
        let bare = |rcode| (accepted.reply_writer.bare(rcode, None), rcode);
        let error = match accepted.request() {
            Some(_) if query.edns.is_some_and(|opt| opt.version != 0) => bare(Rcode::BADVERS),
            Some(request) if !has_malformed_cookie => match self.authorize(kind, &request) {
                Ok(()) => return Ok(Box::new(accepted)),
                Err(denial) => self.deny(kind, &request, denial),
            },
            _ => bare(Rcode::FORMERR),
        };
        Err(accepted.response(accepted.signer.clone(), error))
    }

    fn is_forwarded(&self, query: &Query<'_>, origin: Origin, key: Option<&Name>) -> bool {
        let question = query.question.filter(|_| query.header.opcode() == Opcode::UPDATE);
        let zone = question.and_then(|it| origin.zone(&self.zones, it.name, key));
        zone.is_some_and(|it| it.settings.forward_updates && it.settings.is_secondary())
    }

    fn authorize(&self, kind: Kind, request: &Request<'_>) -> Result<(), Denial> {
        let settings = match kind {
            Kind::Query => return Ok(()),
            Kind::Transfer => return self.outgoing.authorize(request).map(drop),
            _ => request.zone(&self.zones)?.settings,
        };
        let (address, key) = (request.origin.address, request.key);
        let signer = request.sig0().map(|it| it.fields.signer);
        let client = UpdateClient { address, key: signer.or(key), is_sig0: signer.is_some() };
        match kind {
            Kind::Notify => Ok(NotifyRefusal::check(&settings, address, key)?),
            // The primary would take it for ours, and may trust our address.
            Kind::ForwardedUpdate if !client.is_sig0 && request.message.tsig_start.is_none() => {
                Err(Denial::prohibited("only a signed update is forwarded"))
            }
            // A primary that ignores SIG(0) would take that for ours too.
            Kind::ForwardedUpdate if client.is_sig0 && !settings.lists_updater(client) => {
                Err(Denial::prohibited("a SIG(0) is forwarded only for a signer in allow-update"))
            }
            Kind::ForwardedUpdate => {
                let may_ask =
                    settings.allow_query.as_ref().is_none_or(|it| it.allows(address, key));
                may_ask
                    .then_some(())
                    .ok_or_else(|| Denial::prohibited("allow-query does not list the client"))
            }
            _ => check_update_access(&settings, client).map_err(Denial::prohibited),
        }
    }

    /// Answers a request that came in a datagram, by calling `reply` later with the request's bytes
    /// and the response. It never blocks.
    #[cold]
    pub(crate) fn spawn_datagram(
        self: &Arc<Self>,
        accepted: Box<Accepted>,
        reply: impl FnOnce(&[u8], Response) + Send + 'static,
    ) {
        let queue = match accepted.kind {
            Kind::Notify | Kind::Update => &self.change_queue,
            _ => &self.query_queue,
        };
        let Ok(permit) = queue.clone().try_acquire_owned() else {
            return self.counters.dropped.raise();
        };
        let dispatcher = self.clone();
        self.runtime.spawn(async move {
            reply(&accepted.bytes, dispatcher.answer(&accepted, None).await);
            drop(permit);
        });
    }

    /// Answers a request that came on a connection. Dropping the receiver ends a transfer.
    pub(crate) fn spawn_stream(self: &Arc<Self>, accepted: Box<Accepted>) -> mpsc::Receiver<Part> {
        let (sender, receiver) = mpsc::channel(1);
        let dispatcher = self.clone();
        self.runtime.spawn(async move {
            let last = dispatcher.answer(&accepted, Some(&sender)).await;
            Counters::local().add_response(last.rcode, false);
            let exchange = (accepted.origin, &accepted.bytes[..], last.frames.messages().last());
            dispatcher.dnstap.log(&dispatcher.service.load(), [exchange]);
            sender.send(last.frames.into_bytes().into()).await.ok();
        });
        receiver
    }

    /// Whether any request that came in a datagram still waits for its answer.
    pub(crate) fn has_datagrams(&self) -> bool {
        [&self.change_queue, &self.query_queue].iter().any(|q| q.available_permits() < MAX_QUEUED)
    }

    /// Gives the reply, or its last part if the others went to `sender`.
    async fn answer(&self, accepted: &Accepted, sender: Option<&mpsc::Sender<Part>>) -> Response {
        let request = accepted.request().expect("`check` has parsed the request");
        let mut stream = ReplyStream { sender, signer: accepted.signer.clone() };
        let result = match accepted.kind {
            Kind::Notify => self.receive_notify(&request),
            Kind::Update => {
                let key =
                    accepted.signer.as_ref().map(|it| UpdateKey::Tsig(it.key().clone().into()));
                self.update(&request, key).await
            }
            Kind::Sig0Update => match self.verify_sig0(&request).await {
                Ok(signer) => self.update(&request, Some(UpdateKey::Sig0(signer))).await,
                Err(denial) => Err(denial),
            },
            Kind::ForwardedUpdate => match self.forward(&request).await {
                Ok(reply) => return accepted.response(None, reply),
                Err(denial) => Err(denial),
            },
            Kind::Transfer => self.outgoing.send_zone(&request, &mut stream).await,
            Kind::Query => {
                let reply = self.look_up(&request, stream.tsig_len());
                return accepted.response(stream.signer, reply);
            }
        };
        let reply = match result {
            Ok(frames) => (frames, Rcode::NOERROR),
            Err(denial) => self.deny(accepted.kind, &request, denial),
        };
        accepted.response(stream.signer, reply)
    }

    async fn update(
        &self,
        request: &Request<'_>,
        key: Option<UpdateKey>,
    ) -> Result<Frames, Denial> {
        self.updates.update(request, key).await?;
        self.counters.updates_applied.raise();
        Ok(request.reply_writer.bare(Rcode::NOERROR, None))
    }

    /// Gives the signer's name.
    async fn verify_sig0(&self, request: &Request<'_>) -> Result<NameBuf, Denial> {
        let _verifying = self.verifying.acquire().await;
        let (sig0, snapshot) =
            (request.sig0().expect("`check` has found it"), self.zones.snapshot().load_full());
        let zones = snapshot.zones_in(request.origin.view(&snapshot, None));
        block_in_place(|| sig0::verify(&sig0, zones, Serial(unix_now())))
            .map_err(Denial::prohibited)?;
        Ok(sig0.fields.signer.into())
    }

    /// Gives the primary's own reply.
    async fn forward(&self, request: &Request<'_>) -> Result<(Frames, Rcode), Denial> {
        let (zone, bytes) = (request.zone(&self.zones)?, request.message.bytes);
        let mut primaries = zone.settings.primaries.to_vec();
        if request.sig0().is_some() {
            self.verify_sig0(request).await?;
            // The signature covers the ID, which QUIC sets to zero.
            primaries.retain(|it| {
                request.message.header.id == 0 || !it.tls.as_ref().is_some_and(|it| it.is_quic)
            });
        }
        let reply = self.forwarder.forward(bytes, &primaries).await?;
        self.counters.updates_forwarded.raise();
        if request.origin.transport == Transport::Udp
            && reply.len() > bytes.len().max(edns::MIN_UDP_SIZE.into())
        {
            return Ok((request.reply_writer.truncated(), Rcode::NOERROR));
        }
        Ok((Frames::of(&reply), Header::parse(&reply).map_or(Rcode::SERVFAIL, |it| it.rcode())))
    }

    fn receive_notify(&self, request: &Request<'_>) -> Result<Frames, Denial> {
        let (client, serial) =
            (request.origin.address, serial_in(&request.message, Section::Answer));
        let zone = request.zone(&self.zones)?.name;
        self.zones.receive_notify(&zone, (client, request.key), serial)?;
        tracing::debug!(%zone, %client, "NOTIFY received");
        self.counters.notifies_accepted.raise();
        Ok(request.reply_writer.clone().authoritative().bare(Rcode::NOERROR, None))
    }

    /// Answers an ordinary query, now that its key and the zone's time to expiry are known.
    fn look_up(&self, request: &Request<'_>, tsig_len: usize) -> (Frames, Rcode) {
        thread_local! {
            static SCRATCH: RefCell<(Responder, Vec<u8>)> =
                RefCell::new((Responder::default(), vec![0; Writer::MAX_LEN]));
        }
        let &Request { message, apex, origin, key, reply_writer } = request;
        let wants_expire = message.edns.is_some_and(|opt| opt.option(edns::EXPIRE).is_some());
        let (service, snapshot) = (self.service.load(), self.zones.snapshot().load());
        let zones = snapshot.zones_in(origin.view(&snapshot, key));
        let client = Client {
            key,
            reserve: tsig_len,
            expire: wants_expire.then(|| self.zones.lifetime(&zones.get(apex)?.name())).flatten(),
            may_sign: origin.transport != Transport::Udp || key.is_some(),
            ..origin.client(unix_now())
        };
        SCRATCH.with_borrow_mut(|(responder, out)| {
            let respond = |query| responder.respond(&service.settings, zones, &query, &client, out);
            match Query::parse(message.bytes).map(respond) {
                Some(Outcome::Reply(reply)) => (Frames::of(&out[..reply.len]), reply.rcode),
                _ => (reply_writer.bare(Rcode::NOTIMP, None), Rcode::NOTIMP),
            }
        })
    }

    /// Counts and logs a denial, and gives its reply.
    fn deny(&self, kind: Kind, request: &Request<'_>, denial: Denial) -> (Frames, Rcode) {
        let (Denial { rcode, code, reason }, counters) = (denial, &self.counters);
        let (what, denials) = match kind {
            Kind::Notify => ("NOTIFY", &counters.notifies_denied),
            Kind::Update | Kind::Sig0Update | Kind::ForwardedUpdate => {
                ("UPDATE", &counters.updates_denied)
            }
            Kind::Transfer | Kind::Query => ("transfer", &counters.transfers_denied),
        };
        denials.raise();
        if self.zones.may_warn() {
            let text = format!("{what} gets {rcode}: {reason}");
            self.warn(request.origin.address, Some(request.apex), request.key, text);
        }
        (request.reply_writer.bare(rcode, code), rcode)
    }

    /// Logs from a task, because a write to the log can block and a UDP worker must not.
    fn warn(&self, client: IpAddr, zone: Option<&Name>, key: Option<&Name>, text: String) {
        let [zone, key] = [zone, key].map(|name| name.map(NameBuf::from));
        self.runtime.spawn(async move {
            let [zone, key] = [zone, key].map(|name| name.map(tracing::field::display));
            tracing::warn!(zone, %client, key, "{text}");
        });
    }
}

impl Accepted {
    pub(crate) fn is_transfer(&self) -> bool {
        self.kind == Kind::Transfer
    }

    fn request(&self) -> Option<Request<'_>> {
        let message = Message::parse(&self.bytes).ok()?;
        Some(Request {
            message,
            apex: message.question.map_or(Name::ROOT, |question| question.name),
            origin: self.origin,
            key: self.signer.as_ref().map(|signer| signer.key().name()),
            reply_writer: &self.reply_writer,
        })
    }

    /// `signer` has signed the earlier parts of the reply, if there were any.
    fn response(&self, mut signer: Option<Signer>, (frames, rcode): (Frames, Rcode)) -> Response {
        let frames = frames.signed(signer.as_mut(), unix_now().into());
        Response { frames, rcode, is_verified: self.has_valid_cookie || signer.is_some() }
    }
}

impl Response {
    /// The one message of a reply to a datagram.
    pub(crate) fn message(&self) -> &[u8] {
        self.frames.messages().next().unwrap_or_default()
    }
}
