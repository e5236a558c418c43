use std::ops::Range;

use crate::event_log::SECOND_US;

/// A run that ended this long before a fault may not have been acknowledged yet.
const ACK_DELAY_US: u64 = SECOND_US;

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    /// SIGKILL of a worker, which is then replaced.
    KillWorker,
    /// SIGSTOP of a worker, for longer than its lease.
    FreezeWorker,
    /// SIGTERM of a worker, which is then replaced.
    StopWorker,
    /// SIGKILL of a producer, which is then replaced.
    KillProducer,
    /// Every connection to a primary is closed, three times in a row.
    CloseConnections,
    /// Every connection to a primary drops its traffic, and never recovers.
    BlackholeConnections,
    /// SIGKILL of a primary, which restarts immediately from its append-only file.
    RestartRedis,
    /// `SENTINEL FAILOVER` or `CLUSTER FAILOVER`.
    Failover,
    /// SIGKILL of a primary, which restarts after the failover.
    KillPrimary,
    /// SIGSTOP of a primary, which resumes after the failover.
    FreezePrimary,
    /// A stream's slot moves to another primary, a few keys at a time.
    Reshard,
    /// The wall clock of every data node steps forward by 1.5 to 10 leases.
    StepClockForward,
    /// The wall clock of every data node steps back by 1.5 to 3 leases, which delays waiting timers by as much.
    StepClockBack,
}

impl FaultKind {
    pub(crate) fn is_failover(self) -> bool {
        matches!(self, Self::Failover | Self::KillPrimary | Self::FreezePrimary)
    }

    pub(crate) fn may_repeat_work(self) -> bool {
        !matches!(self, Self::StopWorker | Self::KillProducer | Self::StepClockBack)
    }
}

/// One injected fault.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The kind of fault.
    pub kind: FaultKind,
    /// The affected worker, if it affected only one.
    pub worker_id: Option<u32>,
    /// From its injection until it ended and the servers had converged.
    pub time: Range<u64>,
    /// When the workers had handled the backlog that it caused.
    pub caught_up_at: u64,
}

impl Fault {
    /// Returns the interval in which the fault can affect a handler run.
    pub(crate) fn get_affected_range(&self) -> Range<u64> {
        self.time.start - ACK_DELAY_US..self.caught_up_at
    }
}
