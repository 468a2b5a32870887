//! The tunnel bridge's tables and registers.

/// Numbers up to 22 mean what they mean to the stock agent, which reads [`table::FLOOD`] when it starts.
pub(crate) mod table {
    pub(crate) const ENTRY: u8 = 0;
    /// Only a returning stock agent with distributed routing sends frames here, a moment before it has filled the table.
    pub(in crate::plan::flows) const STOCK_DVR_PROCESS: u8 = 1;
    pub(crate) const OUTBOUND: u8 = 2;
    pub(crate) const FROM_GRE: u8 = 3;
    pub(crate) const FROM_VXLAN: u8 = 4;
    pub(crate) const FROM_GENEVE: u8 = 6;
    pub(crate) const LEARN: u8 = 10;
    pub(crate) const UNICAST: u8 = 20;
    pub(crate) const ARP_RESPONDER: u8 = 21;
    pub(crate) const FLOOD: u8 = 22;
    pub(crate) const LEARNED: u8 = 23;
    pub(crate) const SEND: u8 = 24;
    pub(crate) const BALANCE: u8 = 25;
}

/// The register that tells tunnel types apart, since their keys overlap. It holds the type's arrival table.
pub(super) const TYPE_REGISTER: u8 = 6;
