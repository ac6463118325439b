package resume_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

func TestATagMadeFromTheCurrentSecondIsRechecked(t *testing.T) {
	const original = "0123456789"
	for name, c := range map[string]struct {
		age    time.Duration
		later  string
		ranges []string
	}{
		"just written, unchanged": {0, original, []string{"", "bytes=0-", "bytes=2-", "bytes=7-"}},
		"just written, changed":   {0, "x123456789", []string{"", "bytes=0-", "bytes=2-"}},
		"written earlier":         {time.Second, original, []string{"", "bytes=4-", "bytes=6-"}},
	} {
		t.Run(name, func(t *testing.T) {
			httptestutil.EachProtocolInMemory(t, func(t *testing.T, cfg httptestutil.Config) {
				modified := time.Now().Add(-c.age)
				file := func(content string) http.Handler {
					return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
						w.Header().Set("ETag", fmt.Sprintf(`"%x-%x"`, modified.Unix(), len(content)))
						http.ServeContent(w, req, "file.bin", modified, strings.NewReader(content))
					})
				}
				later := file(c.later)
				server := cfg.NewServer(t, httptestutil.CutBody(4, file(original)), httptestutil.CutBody(2, later), httptestutil.CutBody(5, later), later)
				client, err := keel.NewChain(&resume.Policy{}).WrapClient(server.Client())
				require.NoError(t, err)

				resp, err := client.Get(server.URL)
				require.NoError(t, err)
				defer resp.Body.Close()
				got, err := io.ReadAll(resp.Body)
				if c.later == original {
					require.NoError(t, err)
					assert.Equal(t, original, string(got))
				} else {
					require.ErrorIs(t, err, resume.ErrChanged)
					assert.Equal(t, "0123", string(got))
				}

				var ranges []string
				for _, req := range server.Requests() {
					ranges = append(ranges, req.Header.Get("Range"))
				}
				assert.Equal(t, c.ranges, ranges)
				assert.Equal(t, time.Second, server.Requests()[1].Time.Sub(modified), "not before the second is over")
			})
		})
	}
}
