package main

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/redbaton/redbaton"
)

// A class is a set of contenders.
type class uint8

const (
	ours class = 1 << iota
	oursNoAck
	shipped
	tuned
	floor

	peers = shipped | tuned
)

var classNames = map[class]string{shipped: "peer as shipped", tuned: "tuned peer", peers: "peer"}

type contender struct {
	name  string
	class class
	suits func(load) bool // whether its tuning is meant for that load
	open  func(*link) (client, error)
}

func (c contender) String() string { return c.name }

// A lockFunc waits for name until ctx ends.
type lockFunc func(ctx context.Context, name string) (unlock func() error, err error)

// A client has connections of its own, as a process would.
type client struct {
	lock  lockFunc
	close func()
}

const (
	fixedLease = 30 * time.Second // for those that have no default
	fastRetry  = time.Millisecond
)

var contenders = []contender{
	{"redbaton", ours, always, openRedbaton()},
	{"redbaton, no replica ack", oursNoAck, always, openRedbaton(redbaton.WithReplicaAck(false))},

	{"redsync", shipped, always, onGoRedis(direct, redsyncLock())},
	// By default it does not wait at all, so it gets the shortest pause of its examples.
	{"redislock", shipped, always, onGoRedis(direct, redislockLock(100*time.Millisecond))},
	{"rueidislock", shipped, always, openRueidis(rueidislock.LockerOption{})},

	{"redsync, AutoPipeline", tuned, uncontended, onGoRedis(halfDuplex, redsyncLock())},
	{"redsync, full duplex", tuned, uncontended, onGoRedis(fullDuplex, redsyncLock())},
	{"redsync, 1 ms retries", tuned, contended, onGoRedis(direct, redsyncLock(redsync.WithRetryDelay(fastRetry), redsync.WithTries(math.MaxInt)))},
	{"redislock, AutoPipeline", tuned, uncontended, onGoRedis(halfDuplex, redislockLock(fastRetry))},
	{"redislock, 1 ms retries", tuned, contended, onGoRedis(direct, redislockLock(fastRetry))},
	{"redislock, full duplex, 1 ms retries", tuned, always, onGoRedis(fullDuplex, redislockLock(fastRetry))},
	// Under load its default of 20 ms for an attempt can pass, and the caller may then never be woken.
	{"rueidislock, one key", tuned, always, openRueidis(rueidislock.LockerOption{KeyMajority: 1, NoLoopTracking: true, TryNextAfter: time.Second})},

	{"floor: SET and DEL, AutoPipeline", floor, uncontended, onGoRedis(halfDuplex, floorLock)},
	{"floor: SET and DEL, full duplex", floor, uncontended, onGoRedis(fullDuplex, floorLock)},
}

func always(load) bool        { return true }
func contended(l load) bool   { return l.oneName }
func uncontended(l load) bool { return !l.oneName }

// newRedbaton returns a client, and a function that closes it and its connections.
func newRedbaton(l *link, opts ...redbaton.Option) (*redbaton.Client, func(), error) {
	rdb := l.goRedis()
	rb, err := redbaton.New(rdb, opts...)
	if err != nil {
		return nil, nil, errors.Join(err, rdb.Close())
	}
	return rb, func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = rb.Close(ctx) // holds are left only after an error, which is reported
		_ = rdb.Close()
	}, nil
}

func openRedbaton(opts ...redbaton.Option) func(*link) (client, error) {
	return func(l *link) (client, error) {
		rb, closeAll, err := newRedbaton(l, opts...)
		return client{func(ctx context.Context, name string) (func() error, error) {
			_, h, err := rb.Mutex(name).Lock(ctx)
			return func() error { return h.Release(ctx) }, err
		}, closeAll}, err
	}
}

func openRueidis(opt rueidislock.LockerOption) func(*link) (client, error) {
	return func(l *link) (client, error) {
		opt := opt
		opt.ClientOption = rueidis.ClientOption{
			InitAddress: l.addrs,
			DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
				return l.dial(ctx, "tcp", addr)
			},
		}
		locker, err := rueidislock.NewLocker(opt)
		if err != nil {
			return client{}, err
		}
		return client{func(ctx context.Context, name string) (func() error, error) {
			_, release, err := locker.WithContext(ctx, name)
			return func() error { release(); return nil }, err
		}, locker.Close}, nil
	}
}

// A transport is a way to send commands through go-redis.
type transport func(*redis.ClusterClient) (redis.UniversalClient, error)

func direct(rdb *redis.ClusterClient) (redis.UniversalClient, error)     { return rdb, nil }
func halfDuplex(rdb *redis.ClusterClient) (redis.UniversalClient, error) { return rdb.AutoPipeline() }

// fullDuplex is the form of AutoPipeline that go-redis recommends for slow links.
func fullDuplex(rdb *redis.ClusterClient) (redis.UniversalClient, error) {
	opt := redis.DefaultBlockingAutoPipelineOptions()
	opt.FullDuplex = true
	return rdb.AutoPipelineWithOptions(opt)
}

func onGoRedis(via transport, build func(redis.UniversalClient) lockFunc) func(*link) (client, error) {
	return func(l *link) (client, error) {
		rdb := l.goRedis()
		sender, err := via(rdb)
		if err != nil {
			return client{}, errors.Join(err, rdb.Close())
		}
		return client{build(sender), func() { _ = rdb.Close() }}, nil
	}
}

func redsyncLock(opts ...redsync.Option) func(redis.UniversalClient) lockFunc {
	return func(rdb redis.UniversalClient) lockFunc {
		rs := redsync.New(goredis.NewPool(rdb))
		return func(ctx context.Context, name string) (func() error, error) {
			m := rs.NewMutex(name, opts...)
			return func() error {
				_, err := m.UnlockContext(ctx)
				return err
			}, m.LockContext(ctx)
		}
	}
}

func redislockLock(retry time.Duration) func(redis.UniversalClient) lockFunc {
	return func(rdb redis.UniversalClient) lockFunc {
		locker, opt := redislock.New(rdb), &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
		return func(ctx context.Context, name string) (func() error, error) {
			lock, err := locker.Obtain(ctx, name, fixedLease, opt)
			return func() error { return lock.Release(ctx) }, err
		}
	}
}

// floorLock is the least that Redis can be asked to do. It is no safe lock,
// since its DEL may remove a later holder's key.
func floorLock(rdb redis.UniversalClient) lockFunc {
	return func(ctx context.Context, name string) (func() error, error) {
		for {
			if ok, err := rdb.SetNX(ctx, name, "1", fixedLease).Result(); ok || err != nil {
				return func() error { return rdb.Del(ctx, name).Err() }, err
			}
			if err := sleep(ctx, fastRetry); err != nil {
				return nil, err
			}
		}
	}
}
