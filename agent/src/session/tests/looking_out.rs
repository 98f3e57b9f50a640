//! An agent whose leader has fallen silent asks the other servers whether there is a newer one.

use super::*;

/// In a session of epoch 5 on the first server, with a heartbeat sent at one second.
fn waiting(servers: usize) -> Session {
    let mut session = session(servers, 1);
    hello(&mut session, ms(0));
    session.receive(welcome("c", 5), ms(0));
    assert_eq!(session.next_message(ms(1000)).unwrap().heartbeat, 1);
    actions(&mut session);
    session
}

/// The time of the next tick, and whom it has asked.
fn next_look(session: &mut Session) -> (Time, Option<usize>) {
    let at = session.next_tick().unwrap();
    session.tick(at);
    (at, session.take_look())
}

#[test]
fn the_other_servers_are_asked_in_turn_until_the_heartbeat_is_answered() {
    let mut session = waiting(3);
    for (at, server) in [(1250, 1), (1450, 2), (1650, 1)] {
        assert_eq!(next_look(&mut session), (ms(at), Some(server)));
        assert_eq!(session.take_look(), None);
    }
    session.receive(LeaderMessage { heartbeat: 1, ..Default::default() }, ms(1700));
    assert_eq!(session.next_tick(), Some(ms(1700) + SILENCE));
}

#[test]
fn the_only_server_is_asked_too() {
    assert_eq!(next_look(&mut waiting(1)), (ms(1250), Some(0)));
}

#[test]
fn only_a_higher_epoch_ends_the_session_and_the_next_begins_on_the_connection_that_told_of_it() {
    let mut session = waiting(3);
    for epoch in [4, 5] {
        assert!(!session.looked(2, epoch, ms(1100)));
        assert!(session.is_connected() && actions(&mut session).is_empty());
    }
    assert!(session.looked(2, 6, ms(1100)));
    let close = Action::Close { why: "its leader has been replaced" };
    assert_eq!(actions(&mut session), [close, Action::Open { server: 2 }]);
}
