//! The table's rows for syscalls on sockets.

use super::class::*;
use super::rows;
use crate::strace::names::network as names;
use crate::strace::print::arg::*;
use crate::strace::print::message::*;
use crate::strace::print::socket::*;

const FAMILY: Arg = choice(&names::FAMILIES);
const MESSAGE_FLAGS: Arg = flags(&names::MESSAGE);

rows! {
    [NETWORK | RARE] {
        bind(FD, ADDRESS_IN, INT);
        listen(FD, INT);
        connect(FD, ADDRESS_IN, INT);
    }
    [NETWORK | EVIDENCE] {
        socket(FAMILY, SOCKET_TYPE, PROTOCOL) -> Fd;
        socketpair(FAMILY, SOCKET_TYPE, PROTOCOL, FD_PAIR);
        accept(FD, ADDRESS_OUT, LENGTH) -> Fd;
        accept4(FD, ADDRESS_OUT, LENGTH, flags(&names::TYPE_FLAGS)) -> Fd;
        sendto(FD, DATA_IN, SIZE, MESSAGE_FLAGS, ADDRESS_IN, INT);
        sendmsg(FD, MESSAGE_IN, MESSAGE_FLAGS);
        sendmmsg(FD, MESSAGES_IN, UINT, MESSAGE_FLAGS);
        send(FD, DATA_IN, SIZE, MESSAGE_FLAGS);
        socketcall(INT, POINTER);
    }
    [NETWORK | INPUT] {
        recvfrom(FD, DATA_OUT, SIZE, MESSAGE_FLAGS, ADDRESS_OUT, LENGTH);
        recvmsg(FD, MESSAGE_OUT, MESSAGE_FLAGS);
    }
    [NETWORK] {
        recvmmsg(FD, MESSAGES_OUT, UINT, MESSAGE_FLAGS, POINTER);
        getsockname(FD, ADDRESS_OUT, LENGTH);
        getpeername(FD, ADDRESS_OUT, LENGTH);
        shutdown(FD, choice(&names::SHUTDOWN));
        setsockopt(FD, choice(&names::LEVELS), OPTION, OPTION_IN, INT);
        getsockopt(FD, choice(&names::LEVELS), OPTION, OPTION_OUT, LENGTH);
        getpmsg(5);
        putpmsg(5);
    }
}
