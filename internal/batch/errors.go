package batch

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/redbaton/redbaton/hold"
)

var (
	errSilent    = errors.New("no reply")
	errDemoted   = errors.New("the server is no longer a primary")
	errRecounted = errors.New("the number of replicas keeps changing")
)

// permanent marks an error that trying again will not mend.
type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// IsPermanent reports whether err comes from how Redis is set up, rather than
// from trouble that may pass.
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// unavailable keeps only the text of err. A timeout inside go-redis must not
// look like the end of the caller's context.
func unavailable(err error) error {
	return fmt.Errorf("%w: %s", hold.ErrUnavailable, err.Error())
}

// A sharding proxy answers with these when it has lost its own connection.
var proxyErrors = []string{
	"ERR unknown", "ERR Connection refused", "ERR Connection timed out", "ERR Connection reset by peer",
	"ERR Broken pipe", "ERR No route to host", "ERR Host is down", "ERR Network is unreachable",
}

// answered reports whether err is a reply from Redis.
func answered(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply) && !slices.Contains(proxyErrors, reply.Error())
}

// hungUp reports whether the other side closed the connection.
func hungUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// unsent reports whether a command that failed with err never left the process.
func unsent(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrClosed)
}

// Before Redis 7 an error inside a script is wrapped in another, so these are
// looked for anywhere in the text.
var passing = []string{
	"LOADING ", "CLUSTERDOWN ", "TRYAGAIN ", "MASTERDOWN ", "READONLY ", "NOREPLICAS ", "BUSY ",
	"UNBLOCKED ", "OOM ", "MISCONF ", "max number of clients", "non local key", "cluster is down",
	"with replica instances",
}

// transient reports whether err may pass by itself.
func transient(err error) bool {
	return !answered(err) || slices.ContainsFunc(passing, func(s string) bool { return strings.Contains(err.Error(), s) })
}

// hidden reports whether the server lacks a command, or denies it to this user.
func hidden(err error) bool { return err != nil && !transient(err) && !redis.IsAuthError(err) }
