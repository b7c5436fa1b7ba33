package testbed

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// Client ports and their cluster bus ports all lie below the ephemeral range,
// so that no outgoing connection takes the port of a node that is down.
const (
	firstPort = 12000
	busOffset = 10000
)

// A Port is a loopback TCP port that is kept for one server.
type Port struct {
	Number int
	claim  net.PacketConn
}

// ReservePort finds a free port for a server that cannot inherit a listener.
// No other process that uses this package gets it until Close.
func ReservePort() (*Port, error) {
	var err error
	for range 100 {
		p := &Port{Number: firstPort + rand.IntN(busOffset)}
		// The UDP port of the same number is the lock: the server does not
		// need it, and the kernel frees it however this process ends.
		if p.claim, err = net.ListenPacket("udp", p.Addr()); err != nil {
			continue
		}
		if err = checkFree(p.Number, p.Number+busOffset); err == nil {
			return p, nil
		}
		_ = p.Close()
	}
	return nil, fmt.Errorf("no free port: %w", err)
}

// Addr returns the port's address on loopback.
func (p *Port) Addr() string { return loopbackAddr(p.Number) }

// Close gives up the reservation.
func (p *Port) Close() error { return p.claim.Close() }

func checkFree(ports ...int) error {
	for _, port := range ports {
		l, err := net.Listen("tcp", loopbackAddr(port))
		if err != nil {
			return err
		}
		_ = l.Close()
	}
	return nil
}

func loopbackAddr(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
