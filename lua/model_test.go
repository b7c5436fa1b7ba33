package lua_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redbaton/redbaton/lua"
)

const lapse = 3 // seconds for which a waiter keeps its place

// A party is a holder or waiter in the model. Times are in seconds.
type party struct {
	id       string
	claim    lua.Claim
	deadline int
	claimed  bool
}

// model is the admission rule at its plainest: it looks at everything, every time.
type model struct {
	now            int
	holders, queue []*party
}

func find(list []*party, id string) *party {
	if i := slices.IndexFunc(list, func(p *party) bool { return p.id == id }); i >= 0 {
		return list[i]
	}
	return nil
}

func (m *model) fits(c lua.Claim) bool {
	used, limit := c.Weight, c.Limit
	for _, h := range m.holders {
		used, limit = used+h.claim.Weight, min(limit, h.claim.Limit)
	}
	return used <= limit
}

func (m *model) dispatch() {
	expired := func(p *party) bool { return p.deadline <= m.now }
	m.holders, m.queue = slices.DeleteFunc(m.holders, expired), slices.DeleteFunc(m.queue, expired)
	for len(m.queue) > 0 && m.fits(m.queue[0].claim) {
		m.holders, m.queue = append(m.holders, m.queue[0]), m.queue[1:]
	}
}

func (m *model) remove(id string) {
	is := func(p *party) bool { return p.id == id }
	m.holders, m.queue = slices.DeleteFunc(m.holders, is), slices.DeleteFunc(m.queue, is)
	m.dispatch()
}

func (m *model) acquire(id string, c lua.Claim, lease int, queue bool) bool {
	m.dispatch()
	if find(m.holders, id) == nil {
		if find(m.queue, id) == nil {
			m.queue = append(m.queue, &party{id: id, claim: c})
		}
		find(m.queue, id).deadline = m.now + lapse
		m.dispatch()
	}
	h := find(m.holders, id)
	switch {
	case h == nil && !queue:
		m.remove(id)
	case h != nil && h.claimed:
		h.deadline = max(h.deadline, m.now+lease)
	case h != nil:
		h.claimed, h.deadline = true, m.now+lease
	}
	return h != nil
}

// live returns the holder id, if it has claimed its place and not expired.
func (m *model) live(id string) *party {
	if h := find(m.holders, id); h != nil && h.claimed && h.deadline > m.now {
		return h
	}
	return nil
}

// TestAdmissionFollowsModel drives the scripts and the model with the same random
// calls, resends, downgrades and deaths.
func TestAdmissionFollowsModel(t *testing.T) {
	kinds := map[string]func(*rand.Rand) lua.Claim{
		"mutex": func(*rand.Rand) lua.Claim { return lua.Claim{Count: 1, Weight: 1, Limit: 1} },
		"rwmutex": func(r *rand.Rand) lua.Claim {
			return lua.Claim{Count: 1, Weight: 1, Limit: []int32{1, lua.Unlimited, lua.Unlimited}[r.IntN(3)]}
		},
		"semaphore": func(r *rand.Rand) lua.Claim {
			limit := []int32{3, 6, 6, 9}[r.IntN(4)]
			return lua.Claim{Count: 1, Weight: 1 + r.Int32N(3), Limit: limit}
		},
	}
	s := startClockless(t)
	for kind, draw := range kinds {
		for seed := range uint64(12) {
			t.Run(fmt.Sprint(kind, seed), func(t *testing.T) {
				compare(t, s.on(t), rand.New(rand.NewPCG(seed, 0)), draw, kind == "rwmutex")
			})
		}
	}
}

func compare(t *testing.T, s *clockless, r *rand.Rand, draw func(*rand.Rand) lua.Claim, downgrades bool) {
	type caller struct {
		id     string
		claim  lua.Claim
		ticket lua.Ticket
	}
	var m model
	var callers [7]*caller
	for step := range 300 {
		i, lease := r.IntN(len(callers)), 2+r.IntN(6)
		c := callers[i]
		if c != nil && m.live(c.id) == nil {
			if p := find(slices.Concat(m.holders, m.queue), c.id); p == nil || p.deadline <= m.now {
				c = nil // it has expired, which only a dead caller does
			}
		}
		if c == nil {
			c = &caller{id: "owner" + strconv.Itoa(step), claim: draw(r)}
			callers[i] = c
		}
		check := func(what string, got, want bool) {
			t.Helper()
			if got != want {
				t.Fatalf("step %d: %s by %s %v gave %v, want %v\n%v", step, what, c.id, c.claim, got, want, s.dump())
			}
		}

		switch op := r.IntN(12); {
		case op < 6:
			queue, ticket := op < 5, c.ticket
			if !queue {
				ticket = lua.NoTicket
			}
			reply := s.acquire(c.id, time.Duration(lease)*time.Second, c.claim, ticket)
			held, _ := reply.Held()
			check("acquire", held, m.acquire(c.id, c.claim, lease, queue))
			c.ticket = reply.Busy().Ticket
		case op < 8:
			h := m.live(c.id)
			if h != nil {
				h.deadline = max(h.deadline, m.now+lease)
				if downgrades && r.IntN(2) == 0 {
					c.claim.Limit, h.claim.Limit = lua.Unlimited, lua.Unlimited
					m.dispatch()
				}
			}
			held, _ := s.run(lua.Renew(s.key, c.id, time.Duration(lease)*time.Second, c.claim)).Held()
			check("renew", held, h != nil)
		case op < 11:
			check("release", s.run(lua.Release(s.key, c.id, "")).Int() == 1, m.live(c.id) != nil)
			check("second release", s.run(lua.Release(s.key, c.id, "")).Int() == 1, false)
			m.remove(c.id)
			callers[i] = nil
		default:
			m.now++
			s.advance(time.Second + 2*time.Millisecond)
			// Any call lets the scripts catch up; until then they may differ in whom they have admitted.
			s.acquire("passer-by", time.Second, lua.Claim{Count: 1, Weight: 1, Limit: 0}, lua.NoTicket)
			s.run(lua.Release(s.key, "passer-by", "")) // it gets in only where there is no key
			m.dispatch()
		}
	}

	for _, p := range slices.Concat(m.holders, m.queue) {
		s.run(lua.Release(s.key, p.id, ""))
	}
	s.advance(8 * time.Second)
	if left := s.dump(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
