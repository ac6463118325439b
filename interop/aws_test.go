package interop_test

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/keel/keel"
	"github.com/keel/keel/httptestutil"
	"github.com/keel/keel/resume"
)

const sessionToken = "session-token"

func s3Client(t *testing.T, chain *keel.Chain, url string, edits ...func(*s3.Options)) *s3.Client {
	options := s3.Options{
		Region:       "us-east-1",
		BaseEndpoint: &url,
		UsePathStyle: true,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret", SessionToken: sessionToken}, nil
		}),
		Retryer: retry.NewStandard(func(o *retry.StandardOptions) {
			o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
		}),
	}
	for _, edit := range edits {
		edit(&options)
	}
	if chain == nil {
		return s3.New(options)
	}
	client, err := newS3(*chain, options)
	require.NoError(t, err)
	return client
}

func s3Error(status int, code string) httptestutil.Reply {
	return httptestutil.Status(status).Body("<Error><Code>" + code + "</Code></Error>")
}

func readObject(ctx context.Context, client *s3.Client) (string, error) {
	object, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: new("bucket"), Key: new("key")})
	if err != nil {
		return "", err
	}
	defer object.Body.Close()
	content, err := io.ReadAll(object.Body)
	return string(content), err
}

func writeObject(ctx context.Context, client *s3.Client, body io.Reader) error {
	_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: new("bucket"), Key: new("key"), Body: body})
	return err
}

func getObject(t *testing.T, chain *keel.Chain, url string) error {
	_, err := readObject(t.Context(), s3Client(t, chain, url))
	return err
}

func putObject(t *testing.T, chain *keel.Chain, url string) error {
	return writeObject(t.Context(), s3Client(t, chain, url), strings.NewReader("content"))
}

func TestS3KeepsItsTypedErrors(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		srv := httptestutil.NewServer(t, s3Error(http.StatusNotFound, "NoSuchKey"), s3Error(http.StatusServiceUnavailable, "SlowDown"))

		assert.ErrorAs(t, getObject(t, &chain, srv.URL), new(*types.NoSuchKey))

		err := putObject(t, &chain, srv.URL)
		assert.Equal(t, "SlowDown", errorAs[smithy.APIError](t, err).ErrorCode())
		assert.Equal(t, 3, errorAs[*retry.MaxAttemptsError](t, err).Attempt)
	})
}

func TestS3SendsWhatItSigned(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		srv := httptestutil.NewServer(t, s3Error(http.StatusInternalServerError, "InternalError"), httptestutil.OK(""))
		var signed []http.Header
		chain = chain.Outside(keel.PolicyFunc(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			signed = append(signed, req.Header.Clone())
			return next.RoundTrip(req)
		}))

		require.NoError(t, putObject(t, &chain, srv.URL))

		require.Equal(t, 2, srv.Count())
		for i, got := range srv.Requests() {
			assert.Equal(t, "content", got.Body)
			got.Header.Del("Content-Length") // net/http writes it from a field
			assert.Equal(t, signed[i], got.Header)
		}
	})
}

func TestS3DoesNotRetryARefusal(t *testing.T) {
	for refusal, policy := range map[error]keel.Policy{
		keel.ErrCircuitOpen:  &keel.Breaker{ConsecutiveFailures: 1, BreakFor: time.Hour, When: keel.OnStatus(http.StatusOK)},
		keel.ErrRateLimited:  &keel.RateLimit{PerSecond: 0.001, MaxWait: keel.NoWait},
		keel.ErrBulkheadFull: &keel.Bulkhead{Limit: 1},
	} {
		t.Run(refusal.Error(), func(t *testing.T) {
			srv := httptestutil.NewServer(t, httptestutil.OK("content"))
			chain, calls := counting(keel.NewChain(policy))
			client := s3Client(t, &chain, srv.URL)
			// This call opens the circuit, takes the token or, unread, holds the slot.
			first, err := client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("bucket"), Key: new("key")})
			require.NoError(t, err)
			defer first.Body.Close()

			_, err = readObject(t.Context(), client)

			require.ErrorIs(t, err, refusal)
			assert.Equal(t, 2, *calls)
			assert.Equal(t, 1, srv.Count())
		})
	}
}

func TestS3RetriesATimeout(t *testing.T) {
	srv := httptestutil.NewServer(t, httptestutil.Hang())
	chain, calls := counting(impatient(keel.Timeout{Headers: 20 * time.Millisecond}))

	require.ErrorIs(t, getObject(t, &chain, srv.URL), keel.ErrTimeout)
	assert.Equal(t, 3, *calls)
}

// An ordinary http.Client would follow with a GET, and report the upload as done.
func TestS3UploadFailsOnA302(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		other := httptestutil.NewServer(t)
		srv := httptestutil.NewServer(t, httptestutil.Status(http.StatusFound).Header("Location", other.URL))

		err := putObject(t, &chain, srv.URL)

		assert.Equal(t, http.StatusFound, errorAs[*awshttp.ResponseError](t, err).HTTPStatusCode())
		assert.Zero(t, other.Count())
	})
}

func TestS3FollowsA307WithoutItsSessionToken(t *testing.T) {
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		other := httptestutil.NewServer(t, httptestutil.OK("moved"))
		srv := httptestutil.NewServer(t, httptestutil.Status(http.StatusTemporaryRedirect).Header("Location", other.URL))

		content, err := readObject(t.Context(), s3Client(t, &chain, srv.URL))

		require.NoError(t, err)
		assert.Equal(t, "moved", content)
		assert.Equal(t, sessionToken, srv.Requests()[0].Header.Get("X-Amz-Security-Token"))
		assert.Empty(t, other.Requests()[0].Header.Get("X-Amz-Security-Token"))
	})
}

func TestS3DownloadThatIsCut(t *testing.T) {
	content := strings.Repeat("0123456789", 1000)
	object := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, req, "", time.Time{}, strings.NewReader(content))
	})
	download := func(t *testing.T, chain keel.Chain) (string, error) {
		srv := httptestutil.NewServer(t, httptestutil.CutBody(1234, object), object)
		return readObject(t.Context(), s3Client(t, &chain, srv.URL))
	}

	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		_, err := download(t, chain)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)

		got, err := download(t, chain.Outside(&resume.Policy{}))
		require.NoError(t, err)
		assert.Equal(t, content, got)
	})
}

// blank is a file of zeros that takes no memory.
type blank struct{}

func (blank) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}

// It counts every byte that is allocated, which bounds the peak wherever the
// collector happens to run.
func TestS3UploadIsNotBuffered(t *testing.T) {
	const mib, size = 1 << 20, 256 << 20
	allocatedMiB := func(t *testing.T, chain *keel.Chain) float64 {
		srv := httptestutil.Config{TLS: true}.NewServer(t)
		client := s3Client(t, chain, srv.URL, func(o *s3.Options) {
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenSupported // as in a loaded config
			o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
				transport.TLSClientConfig = srv.Transport().TLSClientConfig
			})
		})

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, writeObject(t.Context(), client, io.NewSectionReader(blank{}, 0, size)))
		runtime.ReadMemStats(&after)

		require.Equal(t, 1, srv.Count())
		require.GreaterOrEqual(t, srv.Requests()[0].BodySize, int64(size))
		return float64(after.TotalAlloc-before.TotalAlloc) / mib
	}

	alone := allocatedMiB(t, nil)
	eachPreset(t, func(t *testing.T, chain keel.Chain) {
		wrapped := allocatedMiB(t, &chain)
		t.Logf("client and server allocated %.1f MiB, and %.1f MiB with the SDK alone", wrapped, alone)
		assert.Less(t, wrapped-alone, 16.0)
	})
}
