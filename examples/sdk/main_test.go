package main

func Example() {
	main()
	// Output:
	// alone         calls:   1  requests:   3  last: the SDK's own error, 503 down for repairs
	// under ForSDK  calls:   1  requests:   3  last: the SDK's own error, 503 down for repairs
	// alone         calls: 100  requests: 300  last: the SDK's own error, 503 down for repairs
	// under ForSDK  calls: 100  requests:  17  last: refused, the circuit is open
}
