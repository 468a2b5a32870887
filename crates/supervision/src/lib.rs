//! OTP-style supervision trees for actix.
