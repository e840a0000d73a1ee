//! A worker's connections. They outlive a phase, so the measurement starts on warm ones.

use std::io;
use std::net::SocketAddr;

use slab::Slab;
use tokentime_net::{Buffers, Clock, Poller};
use tokentime_record::{Nanos, RunTime};

use super::job::Job;
use crate::http::Connection;

/// A new connection that stood unused for this long may have been closed for idleness.
const MAY_BE_STALE_AFTER: Nanos = Nanos::from_secs(1);
/// After this many kept sockets in a row turn out closed, the server does not really keep them.
const MAX_STALE_IN_A_ROW: u32 = 3;

pub(super) struct PooledConnection {
    pub(super) connection: Connection,
    pub(super) job: Option<Box<Job>>,
    /// Its index among the plan's routes.
    pub(super) route: usize,
    pub(super) socket: SocketAddr,
    /// No other connection of the pool has had it, as one may have had its key.
    pub(super) serial: u64,
    opened: RunTime,
    has_served: bool,
}

impl PooledConnection {
    /// Whether a request written `now` goes to a kept-alive socket.
    pub(super) fn may_be_stale(&self, now: RunTime) -> bool {
        self.has_served || now.past(self.opened) > MAY_BE_STALE_AFTER
    }
}

pub(in crate::load) struct Pool {
    pub(in crate::load) poller: Poller,
    pub(super) buffers: Buffers,
    pub(super) connections: Slab<PooledConnection>,
    /// For each route, open connections with no request; the latest used is last.
    idle: Vec<Vec<usize>>,
    stale_in_a_row: u32,
    opened: u64,
    /// Stopping short of the limit on open files leaves some for storing the run.
    max_connections: usize,
}

impl Pool {
    pub(in crate::load) fn new(
        clock: Clock,
        routes: usize,
        max_connections: usize,
    ) -> io::Result<Self> {
        let poller = Poller::new(clock)?;
        Ok(Self {
            poller,
            buffers: Buffers::default(),
            connections: Slab::new(),
            idle: vec![Vec::new(); routes],
            stale_in_a_row: 0,
            opened: 0,
            max_connections,
        })
    }

    /// Starts a connection and gives its key.
    pub(super) fn open(&mut self, route: usize, socket: SocketAddr) -> io::Result<usize> {
        if self.connections.len() >= self.max_connections {
            return Err(io::Error::new(
                io::ErrorKind::QuotaExceeded,
                "this client has no open files left",
            ));
        }
        let connection = Connection::start(socket, &self.poller, self.connections.vacant_key())?;
        self.opened += 1;
        Ok(self.connections.insert(PooledConnection {
            connection,
            job: None,
            route,
            socket,
            serial: self.opened,
            opened: self.poller.clock.now(),
            has_served: false,
        }))
    }

    pub(super) fn idle_count(&self) -> usize {
        self.idle.iter().map(Vec::len).sum()
    }

    pub(super) fn take_idle(&mut self, route: usize) -> Option<usize> {
        self.idle[route].pop()
    }

    /// Makes a newly opened connection available.
    pub(super) fn add_idle(&mut self, key: usize) {
        self.idle[self.connections[key].route].push(key);
    }

    /// Takes the job off a connection, which is then kept if it is `reusable` and else closed.
    pub(super) fn detach(&mut self, key: usize, reusable: bool) -> Option<Box<Job>> {
        let pooled = self.connections.get_mut(key)?;
        let job = pooled.job.take();
        let idle = &mut self.idle[pooled.route];
        if reusable && self.stale_in_a_row < MAX_STALE_IN_A_ROW {
            // A second reply on one connection shows that the server does keep them.
            if pooled.has_served {
                self.stale_in_a_row = 0;
            }
            pooled.has_served = true;
            idle.push(key);
        } else {
            self.connections.remove(key);
            if job.is_none() {
                idle.retain(|&other| other != key);
            }
        }
        job
    }

    pub(super) fn note_stale(&mut self) {
        self.stale_in_a_row += 1;
    }
}
