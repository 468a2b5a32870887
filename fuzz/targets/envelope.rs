//! oslo.messaging's requests, replies and URLs. A message that can be read has to survive being sent on.
#![no_main]

use isospin_oslo::messaging::{Reply, Request, TransportUrl};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(request) = Request::decode(body) {
        let again = Request::decode(&request.encode()).expect("our own request is readable");
        let essence = |request: &Request| (request.method.clone(), request.version, request.args.get().to_owned());
        assert_eq!(essence(&again), essence(&request));
    }
    if let Ok(reply) = Reply::decode(body) {
        let again = Reply::decode(&reply.encode()).expect("our own reply is readable");
        assert_eq!(
            (again.msg_id, again.ending, again.outcome.is_ok()),
            (reply.msg_id, reply.ending, reply.outcome.is_ok())
        );
    }
    let _ = String::from_utf8_lossy(body).parse::<TransportUrl>();
});
