//! Listening sockets that outlive a reload.
//!
//! A socket stays open while anyone holds it. A successor asks for the same address before its
//! predecessor lets go, gets the same socket, and so no connection is refused in between.

mod address;

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use profpipe_config::Problem;
use profpipe_transport::{Listener, UnixSocket};
use tokio::net::{TcpListener, TcpSocket};

pub use self::address::ListenAddress;
use self::address::Place;
use crate::lock;

/// How many connections the kernel holds until they are accepted. A fleet may connect all at once.
const BACKLOG: u32 = 1024;

/// The open sockets.
#[derive(Default)]
pub(crate) struct Listeners {
    /// By the address that was asked for and, if that is not fixed, by who asked.
    ports: Mutex<HashMap<(ListenAddress, String), Weak<TcpListener>>>,
    files: Mutex<HashMap<PathBuf, Weak<UnixSocket>>>,
}

impl Listeners {
    pub(crate) fn listen_anywhere(&self, address: &ListenAddress, user: &str) -> Result<Listener, Problem> {
        let Place::Unix(path) = &address.0 else { return self.listen(address, user).map(Listener::Tcp) };
        let mut open = lock(&self.files);
        open.retain(|_, socket| socket.strong_count() > 0);
        if let Some(socket) = open.get(path).and_then(Weak::upgrade).filter(|socket| socket.is_reachable()) {
            return Ok(Listener::Unix(socket));
        }
        let socket = Arc::new(UnixSocket::bind(path).map_err(|error| cannot_listen(address, &error))?);
        open.insert(path.clone(), Arc::downgrade(&socket));
        Ok(Listener::Unix(socket))
    }

    pub(crate) fn listen(&self, address: &ListenAddress, user: &str) -> Result<Arc<TcpListener>, Problem> {
        let Place::Tcp { host, port } = &address.0 else { return Err(Problem::new(NEEDS_A_PORT)) };
        let key = (address.clone(), if address.is_fixed() { "" } else { user }.to_owned());
        let mut open = lock(&self.ports);
        open.retain(|_, listener| listener.strong_count() > 0);
        if let Some(listener) = open.get(&key).and_then(Weak::upgrade) {
            return Ok(listener);
        }
        let listener = Arc::new(bind(host, *port).map_err(|error| {
            let problem = cannot_listen(address, &error);
            let mut ours = open.keys().map(|(other, _)| other);
            match ours.find(|other| other.port() == address.port() && error.kind() == io::ErrorKind::AddrInUse) {
                Some(ours) => problem.help(format_args!(
                    "profpipe itself listens on {ours}, and moving a port to another interface needs a restart"
                )),
                None => problem,
            }
        })?);
        open.insert(key, Arc::downgrade(&listener));
        Ok(listener)
    }
}

pub(crate) const NEEDS_A_PORT: &str = "expected a host and a port, since this cannot listen on a unix socket";

fn cannot_listen(address: &ListenAddress, error: &io::Error) -> Problem {
    Problem::new(format_args!("cannot listen on {address}: {error}"))
}

/// Listens on the first of the host's addresses that allows it.
fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    let bind_one = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let none = Err(io::Error::other("the name has no address"));
    (host, port).to_socket_addrs()?.fold(none, |so_far, address| so_far.or_else(|_| bind_one(address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_is_shared_while_held_and_closed_after() {
        let (listeners, address) = (Listeners::default(), ListenAddress::loopback(0));
        let first = listeners.listen(&address, "a").unwrap();
        assert!(Arc::ptr_eq(&first, &listeners.listen(&address, "a").unwrap()));
        assert!(!Arc::ptr_eq(&first, &listeners.listen(&address, "b").unwrap()));
        let weak = Arc::downgrade(&first);
        drop(first);
        assert!(weak.upgrade().is_none());
    }
}
