package lease

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redbaton/redbaton/hold"
	"github.com/redbaton/redbaton/internal/mono"
	"github.com/redbaton/redbaton/lua"
)

func TestMarginIsATenthWithinBoundsAndAThousandth(t *testing.T) {
	for lease, margin := range map[time.Duration]time.Duration{
		50 * time.Millisecond: 10050 * time.Microsecond, time.Second: 101 * time.Millisecond, watchdog: 530 * time.Millisecond,
	} {
		if got := lease - Trusted(lease); got != margin {
			t.Errorf("%v has a margin of %v, want %v", lease, got, margin)
		}
	}
}

func TestFixedLeaseIsLostWhenItsTrustFromSendingEnds(t *testing.T) {
	for _, lease := range []time.Duration{100 * time.Millisecond, soon + 200*time.Millisecond, time.Minute} {
		inBubble(t, func(f *fake) {
			synctest.Sleep(20 * time.Millisecond)
			l, u := f.keep("a", lease, 0, func(g *Grant) { g.Sent = f.start })
			synctest.Sleep(lease)
			if !errors.Is(u.cause, hold.ErrLost) || u.at.Sub(f.start) != Trusted(lease) {
				f.Errorf("a lease of %v: %v after %v", lease, u.cause, u.at.Sub(f.start))
			}
			if l.Until() != 0 || f.Open() != 0 || f.ends != 1 || f.sent("renew") != nil || f.sent("release") != nil {
				f.Errorf("%d are open, %d were reported, and it sent %+v", f.Open(), f.ends, f.sent(""))
			}
		})
	}
}

func TestLossDoesNotDependOnATimer(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", watchdog, watchdog)
		f.Close() // before the sweep has given it one
		synctest.Sleep(watchdog)
		if err := l.Err(); !errors.Is(err, hold.ErrLost) || !errors.Is(u.cause, hold.ErrLost) {
			f.Errorf("got %v, and its user %v", err, u.cause)
		}
	})
}

func TestDefaultLeaseAlwaysHasTimeForAFailover(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, _ := f.keep("a", watchdog, watchdog)
		for range 600 {
			if synctest.Sleep(100 * time.Millisecond); l.Until().Left() < 25*time.Second {
				f.Fatalf("%v are left", l.Until().Left())
			}
		}
		if n := len(f.sent("renew")); n > 15 {
			f.Errorf("%d renewals in a minute", n)
		}
	})
}

func TestSlowReplyDoesNotLengthenTrust(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, _ := f.keep("a", watchdog, 0)
		f.with(func(s *server) { s.delay = time.Second })
		f.update(l, time.Minute)
		if f.update(l, time.Second); l.Until() != f.start.Add(Trusted(time.Minute)) {
			f.Errorf("trusted for %v", l.Until().Sub(f.start))
		}
	})
}

func TestLeaseRidesOutTroubleForAsLongAsItIsTrusted(t *testing.T) {
	for outage, survives := range map[time.Duration]bool{Trusted(watchdog) - 100*time.Millisecond: true, Trusted(watchdog): false} {
		inBubble(t, func(f *fake) {
			l, u := f.keep("a", watchdog, watchdog)
			f.with(func(s *server) { s.down = true })
			synctest.Sleep(outage)
			f.with(func(s *server) { s.down = false })
			if synctest.Sleep(watchdog); (u.cause == nil) != survives || (l.Err() == nil) != survives {
				f.Errorf("after an outage of %v: %v", outage, u.cause)
			}
			if u.failures == 0 || u.failures > 200 || f.reports != u.failures {
				f.Errorf("its user heard of %d failures, and the log of %d", u.failures, f.reports)
			}
		})
	}
}

func TestLostLeaseStaysLost(t *testing.T) {
	inBubble(t, func(f *fake) {
		f.with(func(s *server) { s.delay = 2 * time.Second }) // so the renewal succeeds too late
		l, u := f.keep("a", 2*time.Second, 2*time.Second)
		synctest.Sleep(3 * time.Second)
		entered, err := l.Enter(Use{User: &user{}}, u)
		if entered || !errors.Is(err, errExpired) || l.Take(Use{User: &user{}, Renew: watchdog}) || !errors.Is(l.Lose(ErrGone), errExpired) || f.ends != 1 {
			f.Errorf("entered is %v with %v, and %d ends were reported", entered, err, f.ends)
		}
		if d := l.Leave(u); !errors.Is(d.Err, hold.ErrLost) || l.Release(false, nil) != nil || l.Yield() || !f.has("a") {
			f.Errorf("left with %+v, or ended twice", d)
		}
		l.Abandon(time.Second)
		if synctest.Sleep(3 * time.Second); f.has("a") || f.Posted() != 0 {
			f.Error("it was not removed")
		}
	})
}

func TestRenewalStopsAtTheFirstLimitWhoeverEnters(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", watchdog, watchdog)
		l.Limit(f.start.Add(time.Minute))
		l.Limit(f.start.Add(time.Hour))
		synctest.Sleep(time.Minute)
		f.enter(l, u, Use{Renew: watchdog})
		if d := l.Wants(time.Hour, false); d != 0 {
			f.Errorf("it would ask for %v", d)
		}
		if synctest.Sleep(watchdog); u.cause == nil || u.at < f.start.Add(time.Minute+25*time.Second) {
			f.Errorf("%v after %v", u.cause, u.at.Sub(f.start))
		}
	})
}

func TestLeaseIsRenewedOnlyWhileSomeUserWantsIt(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", time.Minute, 0)
		l.Watch(u, watchdog)
		if synctest.Sleep(renewAfter(watchdog) + trip); len(f.sent("renew")) != 1 {
			f.Errorf("sent %+v", f.sent(""))
		}
		inner := f.enter(l, u, Use{Renew: watchdog})
		l.Watch(u, 0)
		if synctest.Sleep(2 * time.Minute); u.cause != nil {
			f.Fatal(u.cause)
		}
		l.Leave(inner)
		if synctest.Sleep(watchdog); u.cause == nil || inner.cause != nil {
			f.Errorf("the user that stayed heard %v, and the one that left %v", u.cause, inner.cause)
		}
	})
}

func TestLongRenewalsEndWithTheUserThatWantedThem(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", watchdog, watchdog)
		inner := f.enter(l, u, Use{Renew: 10 * watchdog})
		synctest.Sleep(watchdog)
		l.Leave(inner)
		synctest.Sleep(20 * watchdog)
		if renewals := f.sent("renew"); renewals[len(renewals)-1].lease != watchdog || u.cause != nil {
			f.Errorf("the last renewal is %+v; %v", renewals[len(renewals)-1], u.cause)
		}
	})
}

func TestOnlyALongerLeaseNeedsRedisOnReentry(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", watchdog, watchdog)
		synctest.Sleep(time.Second)
		f.enter(l, u, Use{Renew: watchdog})
		if l.Wants(watchdog, true) != 0 || l.Wants(time.Second, false) != 0 || l.Wants(watchdog, false) != watchdog {
			f.Error("it asks for what it has, or not for what it lacks")
		}
	})
}

func TestProvisionalLeaseIsSoonMadeWhole(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, _ := f.keep("a", lua.Lapse, watchdog, func(g *Grant) { g.Provisional = true })
		l.Limit(f.start)
		if synctest.Sleep(completeAfter - 1); l.Provisional() != watchdog || f.sent("") != nil {
			f.Errorf("it lacks %v, and sent %+v", l.Provisional(), f.sent(""))
		}
		if synctest.Sleep(1 + trip); l.Provisional() != 0 || l.Until().Left() != Trusted(watchdog)-trip {
			f.Errorf("it lacks %v, and has %v", l.Provisional(), l.Until().Left())
		}
	})
}

func TestProvisionalLeaseIsNotWaitedForOnceLostOrLate(t *testing.T) {
	inBubble(t, func(f *fake) {
		provisional := func(g *Grant) { g.Provisional = true }
		lost, _ := f.keep("a", lua.Lapse, watchdog, provisional)
		if _ = lost.Lose(ErrGone); lost.Provisional() != 0 {
			f.Error("a lost lease would be renewed")
		}
		f.with(func(s *server) { s.down = true })
		late, _ := f.keep("b", lua.Lapse, watchdog, provisional)
		if synctest.Sleep(CompletedWithin - 1); late.Provisional() != watchdog {
			f.Error("it is given up too soon")
		}
		if synctest.Sleep(1); late.Provisional() != 0 || late.Err() != nil {
			f.Errorf("callers would wait for %v more, or it has ended: %v", late.Provisional(), late.Err())
		}
	})
}

func TestCountIsWrittenBehindAndOnlyIfItDiffers(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", watchdog, watchdog)
		if d := l.Leave(f.enter(l, u, Use{})); d != (Departure{Uncovered: u}) {
			f.Errorf("left with %+v", d)
		}
		synctest.Sleep(2 * recountAfter)
		inner := f.enter(l, u, Use{})
		if synctest.Sleep(recountAfter - 1); f.sent("") != nil {
			f.Errorf("sent %+v", f.sent(""))
		}
		if synctest.Sleep(1 + trip); f.claim("a").Count != 2 || !slices.Equal(l.Users(), []User{u, inner}) {
			f.Errorf("the count is %d, with users %v", f.claim("a").Count, l.Users())
		}
	})
}

func TestUpdateThatWasOvertakenIsPutRight(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, u := f.keep("a", watchdog, 0)
		f.with(func(s *server) { s.delay = time.Second })
		inner := f.enter(l, u, Use{})
		synctest.Sleep(recountAfter)
		f.with(func(s *server) { s.delay = trip })
		l.Leave(inner)
		if synctest.Sleep(2 * time.Second); f.claim("a").Count != 1 {
			f.Errorf("the count is %d after %+v", f.claim("a").Count, f.sent("renew"))
		}
	})
}

func TestUnansweredUpdateIsMendedForAboutAMinute(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, _ := f.keep("a", time.Hour, 0)
		f.with(func(s *server) { s.unsure = true })
		f.update(l, 0)
		f.with(func(s *server) { s.unsure = false })
		synctest.Sleep(50 * time.Second)
		f.with(func(s *server) { s.owners["a"] = lua.Claim{Count: 9} }) // it arrives
		if synctest.Sleep(2 * time.Minute); f.claim("a") != writer || len(f.sent("renew")) != 1+repeats {
			f.Errorf("the claim is %v after %+v", f.claim("a"), f.sent("renew"))
		}
	})
}

func TestWriterThatBecameAReaderNeverWritesAgain(t *testing.T) {
	inBubble(t, func(f *fake) {
		l, w := f.keep("a", watchdog, watchdog)
		r := f.enter(l, w, Use{Shared: true})
		if d := l.Leave(w); !d.Downgraded || l.Exclusive() || l.Claim().Limit != lua.Unlimited {
			f.Errorf("left with %+v, and claims %v", d, l.Claim())
		}
		if _, err := l.Enter(Use{User: &user{}}, r); !errors.Is(err, hold.ErrUpgrade) {
			f.Errorf("entering through the reader: %v", err)
		}
		if entered, _ := l.Enter(Use{User: &user{}}, w); entered || !l.Leave(r).Last || l.Take(Use{User: &user{}, Renew: watchdog}) {
			f.Error("a writer got in")
		}
	})
}

func TestLeaseIsNotPassedOnIfItIsLongerThanTheTakerWants(t *testing.T) {
	for name, c := range map[string]struct {
		use    func(*fake, *Lease, *user)
		passes bool
	}{
		"as granted": {func(*fake, *Lease, *user) {}, true},
		"extended":   {func(f *fake, l *Lease, _ *user) { f.update(l, time.Hour) }, false},
		"re-entered under a longer watchdog": {func(f *fake, l *Lease, u *user) {
			inner := f.enter(l, u, Use{Renew: time.Hour})
			f.update(l, time.Hour)
			l.Leave(inner)
		}, false},
		"put under a longer watchdog": {func(_ *fake, l *Lease, u *user) { l.Watch(u, time.Hour) }, false},
	} {
		inBubble(t, func(f *fake) {
			l, u := f.keep("a", watchdog, watchdog)
			c.use(f, l, u)
			if l.Leave(u); l.Take(Use{User: &user{}, Renew: watchdog}) != c.passes {
				f.Errorf("%s: passed is %v", name, !c.passes)
			}
		})
	}
}

func TestKeeperListsItsLiveLeases(t *testing.T) {
	inBubble(t, func(f *fake) {
		a, _ := f.keep("a", watchdog, 0)
		b, u := f.keep("b", watchdog, 0)
		c, _ := f.keep("c", watchdog, 0)
		if b.Leave(u); !b.Yield() || !slices.Equal(f.All(), []*Lease{c, a}) || f.Open() != 2 || f.sent("") != nil {
			f.Errorf("after a yield it has %v, and sent %+v", f.All(), f.sent(""))
		}
		if a.Owner() != "a" || a.Object().Key != "key" || a.Born() != mono.Now() {
			f.Errorf("the first is %s on %s", a.Owner(), a.Object().Key)
		}
	})
}
