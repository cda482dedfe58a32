// Runs a model that `octavo optimize` saved, with no Python. docs/integrations.md shows how to build it.
//
// The model has one float input, which is filled with a ramp, and a float first output, which is printed.

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { kApiVersion = 17, kMaxRank = 8 };

static const OrtApi* ort;

static void fail(const char* message) {
  fprintf(stderr, "run_model: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(OrtStatus* status) {
  if (status) fail(ort->GetErrorMessage(status));
}

// The number of elements, which must be floats.
static size_t float_count(const OrtValue* tensor) {
  OrtTensorTypeAndShapeInfo* info;
  ONNXTensorElementDataType type;
  size_t count;
  check(ort->GetTensorTypeAndShape(tensor, &info));
  check(ort->GetTensorElementType(info, &type));
  check(ort->GetTensorShapeElementCount(info, &count));
  ort->ReleaseTensorTypeAndShapeInfo(info);
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) fail("expected a float tensor");
  return count;
}

// A tensor for the first input, with 1 for each free dimension.
static OrtValue* make_input(const OrtSession* session, OrtAllocator* allocator) {
  OrtTypeInfo* type;
  const OrtTensorTypeAndShapeInfo* info;
  int64_t shape[kMaxRank];
  size_t rank;
  check(ort->SessionGetInputTypeInfo(session, 0, &type));
  check(ort->CastTypeInfoToTensorInfo(type, &info));
  if (!info) fail("expected a tensor as the first input");
  check(ort->GetDimensionsCount(info, &rank));
  if (rank > kMaxRank) fail("expected an input of at most 8 axes");
  check(ort->GetDimensions(info, shape, rank));
  ort->ReleaseTypeInfo(type);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0) shape[axis] = 1;
  }

  OrtValue* input;
  float* values;
  check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(ort->GetTensorMutableData(input, (void**)&values));
  for (size_t i = 0, count = float_count(input); i < count; ++i) values[i] = (float)(i % 16) / 8 - 1;
  return input;
}

int main(int argc, char** argv) {
  if (argc != 3) fail("expected two arguments: the path of liboctavo, and a model");
  ort = OrtGetApiBase()->GetApi(kApiVersion);
  if (!ort) fail("this onnxruntime is too old");

  OrtEnv* env;
  OrtSessionOptions* options;
  OrtSession* session;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "run_model", &env));
  check(ort->DisableTelemetryEvents(env));
  check(ort->CreateSessionOptions(&options));
  check(ort->RegisterCustomOpsLibrary_V2(options, argv[1]));  // The only line that Octavo adds.
  check(ort->CreateSession(env, argv[2], options, &session));

  OrtAllocator* allocator;
  char *input_name, *output_name;
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  check(ort->SessionGetInputName(session, 0, allocator, &input_name));
  check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
  OrtValue *input = make_input(session, allocator), *output = NULL;
  check(ort->Run(session, NULL, (const char* const*)&input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));

  float* values;
  check(ort->GetTensorMutableData(output, (void**)&values));
  for (size_t i = 0, count = float_count(output); i < count; ++i) printf("%.9g\n", values[i]);

  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  check(ort->AllocatorFree(allocator, output_name));
  check(ort->AllocatorFree(allocator, input_name));
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return EXIT_SUCCESS;
}
