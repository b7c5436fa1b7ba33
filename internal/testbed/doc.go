// Package testbed starts real Redis servers for tests and benchmarks, and
// breaks them on request.
//
// [StartServer], [StartReplicated], [StartSentinel] and [StartCluster] return
// once the servers are ready, and the caller closes them. Inside a test,
// [Start] does both:
//
//	c := testbed.Start(t, testbed.StartCluster)
//	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
//
// Servers run as local processes unless [WithBackend] says otherwise; package
// containers adds network partitions. Either way clients reach them on
// loopback, and they die with the process that started them (local ones only
// on Linux). REDBATON_TEST_SERVER names the local binary; the default is
// redis-server on PATH.
//
// A [Proxy] injects faults between one client and the servers.
//
// Every call that waits gives up after a minute, or sooner if its context
// ends, and says what it was still waiting for.
package testbed
