package lease

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/internal/protocol"
	"github.com/redbaton/redbaton/internal/transport"
	"github.com/redbaton/redbaton/lua"
)

const watchdog, trip = 30 * time.Second, time.Millisecond

var errDown = errors.New("down")

// A command is a step of the protocol, as the fake server sees it.
type command struct {
	verb, owner string
	lease       time.Duration
	claim       lua.Claim
	manner      protocol.Manner
	at          time.Duration
}

// plain is a protocol whose commands need no parsing.
type plain struct{ protocol.Protocol }

func (plain) Renew(_ protocol.Object, owner string, lease time.Duration, claim lua.Claim) lua.Command {
	return lua.Command{Args: []any{command{verb: "renew", owner: owner, lease: lease, claim: claim}}}
}

func (plain) Check(_ protocol.Object, owner string) lua.Command {
	return lua.Command{Args: []any{command{verb: "check", owner: owner}}}
}

func (plain) Release(_ protocol.Object, owner string, m protocol.Manner) lua.Command {
	return lua.Command{Args: []any{command{verb: "release", owner: owner, manner: m}}}
}

// A server is what a test may change of the fake.
type server struct {
	owners      map[string]lua.Claim
	delay       time.Duration // before a command runs
	down        bool
	unsure      bool // every call had an attempt that went unanswered
	company     bool // so a hopeful release finds nothing
	replaceable bool
	suspect     mono.Time
}

// A fake is a keeper with its transport and events.
type fake struct {
	*testing.T
	*Keeper
	start mono.Time

	lock          sync.Mutex
	server        server
	log           []command
	ends, reports int
}

func inBubble(t *testing.T, test func(*fake)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{T: t, start: mono.Now(), server: server{owners: map[string]lua.Claim{}, delay: trip}}
		f.Keeper = NewKeeper(f, f, "probe")
		defer f.Close()
		test(f)
	})
}

func (f *fake) with(change func(*server)) {
	f.lock.Lock()
	defer f.lock.Unlock()
	change(&f.server)
}

func (f *fake) Send(c *transport.Call) {
	cmd, ok := c.Args[0].(command)
	if !ok {
		cmd.verb = "touch"
	}
	f.with(func(s *server) {
		c.Sent, cmd.at = mono.Now(), mono.Now().Sub(f.start)
		f.log = append(f.log, cmd)
		time.AfterFunc(s.delay, func() { c.End(f.run(c, cmd)) })
	})
}

func (f *fake) run(c *transport.Call, cmd command) error {
	f.lock.Lock()
	defer f.lock.Unlock()
	s := &f.server
	if c.Unsure = s.unsure; s.down {
		return errDown
	}
	if _, found := s.owners[cmd.owner]; !found || cmd.manner == protocol.Hopeful && s.company {
		c.Reply.Value = int64(0)
		return nil
	}
	switch c.Reply.Value = int64(1); cmd.verb {
	case "renew":
		s.owners[cmd.owner] = cmd.claim
	case "release":
		delete(s.owners, cmd.owner)
	}
	return nil
}

func (f *fake) Suspect(string) (primary string, since mono.Time) {
	f.with(func(s *server) { since = s.suspect })
	return "primary", since
}

func (f *fake) Doubt(string) {
	f.with(func(s *server) { s.suspect = mono.Now() })
	f.Hurry()
}

func (f *fake) Replaceable() (is bool) {
	f.with(func(s *server) { is = s.replaceable })
	return is
}

func (f *fake) Ended(protocol.Object, error) { f.with(func(*server) { f.ends++ }) }

func (f *fake) RenewalFailed(protocol.Object, time.Duration, error) {
	f.with(func(*server) { f.reports++ })
}

// sent returns the commands with a verb, or all if it is empty.
func (f *fake) sent(verb string) (cmds []command) {
	f.with(func(*server) {
		for _, cmd := range f.log {
			if verb == "" || cmd.verb == verb {
				cmds = append(cmds, cmd)
			}
		}
	})
	return cmds
}

// claim returns what the server has for an owner, which is zero if it has nothing.
func (f *fake) claim(owner string) (c lua.Claim) {
	f.with(func(s *server) { c = s.owners[owner] })
	return c
}

func (f *fake) has(owner string) bool { return f.claim(owner) != lua.Claim{} }

// A user notes when it is told of a loss.
type user struct {
	mu       sync.Mutex
	cause    error
	at       mono.Time
	failures int
}

func (u *user) Lost(cause error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.cause == nil {
		u.cause, u.at = cause, mono.Now()
	}
}

func (u *user) RenewalFailed(error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.failures++
}

var writer = lua.Claim{Count: 1, Weight: 1, Limit: 1}

// keep grants a lease now, which is renewed with renew unless that is 0.
func (f *fake) keep(owner string, lease, renew time.Duration, changes ...func(*Grant)) (*Lease, *user) {
	g, u := Grant{Protocol: plain{}, Key: "key", Owner: owner, Claim: writer, Lease: lease, Sent: mono.Now()}, &user{}
	for _, change := range changes {
		change(&g)
	}
	f.with(func(s *server) { s.owners[owner] = g.Claim })
	return f.Keep(g, Use{User: u, Renew: renew}), u
}

func (f *fake) enter(l *Lease, via *user, use Use) *user {
	f.Helper()
	u := &user{}
	use.User = u
	if entered, err := l.Enter(use, via); !entered {
		f.Fatalf("did not enter: %v", err)
	}
	return u
}

func (f *fake) release(l *Lease, u *user) error {
	l.Leave(u)
	c := l.Release(false, nil)
	<-c.Done()
	return c.Err
}

func (f *fake) update(l *Lease, d time.Duration) {
	c := l.Update(d, mono.Never, patience)
	f.Send(c)
	<-c.Done()
}
