//! Opens a worker's connections, and tries a host's next address when one fails.

use std::io;
use std::net::SocketAddr;

use tokentime_record::{Entry, Failure};

use super::Worker;
use super::job::Job;
use super::pool::PooledConnection;
use crate::http::AVOID_FOR;
use crate::load::shared::Evidence;
use crate::load::writer::Message;

/// `EMFILE` and `ENFILE`.
const OUT_OF_FILES: [i32; 2] = [24, 23];

fn is_out_of_files(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded
        || error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code))
}

fn is_out_of_ports(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::AddrInUse)
}

impl Worker<'_> {
    /// Starts a connection on one of the plan's routes, and gives its key.
    pub(super) fn open(&mut self, route: usize) -> io::Result<usize> {
        let plan = self.plan;
        let round_robin = plan.routes[route].round_robin().ok_or(io::ErrorKind::NotConnected)?;
        for _ in 1..round_robin.count() {
            let socket = round_robin.next(self.now());
            match self.pool.open(route, socket) {
                Err(error) if !is_out_of_files(&error) && !is_out_of_ports(&error) => {
                    self.avoid(route, socket)
                }
                result => return result,
            }
        }
        self.pool.open(route, round_robin.next(self.now()))
    }

    /// Fails a request for which no connection could be started.
    pub(super) fn fail_to_open(&mut self, mut job: Box<Job>, error: &io::Error) {
        let no_file = is_out_of_files(error);
        let no_port = is_out_of_ports(error);
        self.sample.out_of_files += u32::from(no_file);
        self.sample.out_of_ports += u32::from(no_port);
        let failure = self.route_of(&job).unreachable(error);
        let now = self.now();
        // Our own shortage is no reason to give up on the server.
        let evidence =
            if no_file || no_port { Evidence::None } else { Evidence::Failure(&failure) };
        self.leave_slot(&mut job, now, evidence);
        self.store_ended(job, Some(Err(failure)), now);
    }

    /// A connection did not open. Its request fails once it has tried as many as there are addresses.
    pub(super) fn fail_to_connect(&mut self, key: usize, failure: Failure) {
        let PooledConnection { route, socket, .. } = self.pool.connections[key];
        self.avoid(route, socket);
        let Some(mut job) = self.pool.detach(key, false) else { return };
        let now = self.now();
        job.failed_connects += 1;
        if job.failed_connects < self.plan.routes[route].address_count() {
            job.stop_connecting(now);
            self.start_request(job, false);
        } else {
            self.finish_or_resend(job, Err(failure), now);
        }
    }

    fn avoid(&self, route: usize, socket: SocketAddr) {
        let route = &self.plan.routes[route];
        let Some(addresses) = route.round_robin().filter(|all| all.count() > 1) else { return };
        let is_first_failure = addresses.avoid(socket, self.now());
        if is_first_failure {
            let message = format!(
                "A connection to {}, an address of {}, failed during the run. New connections tried its other addresses first for {AVOID_FOR}.",
                socket.ip(),
                route.address.host
            );
            self.send_to_writer(Message::Log(Entry::Note { message }));
        }
    }
}
