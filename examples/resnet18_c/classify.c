// Names what a photograph shows, with a ResNet-18 that was compiled ahead of time. docs/deploy.md says how to build it.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "resnet18.h"

enum { kSide = 224, kLongestSide = 20000, kGuesses = 5 };

typedef struct Photo {
  int width;
  int height;
  unsigned char* pixels;  // red, green and blue
} Photo;

static _Noreturn void fail(const char* subject, const char* problem) {
  fprintf(stderr, "classify: %s: %s\n", subject, problem);
  exit(1);
}

/// The next number of a PPM header, or 0.
static int read_number(FILE* file) {
  char comment[2];
  while (fscanf(file, " %1[#]%*[^\n]", comment) == 1) {
  }
  int number = 0;
  return fscanf(file, "%8d", &number) == 1 ? number : 0;
}

static Photo read_photo(const char* path) {
  FILE* const file = fopen(path, "rb");
  if (file == NULL) fail(path, "cannot open the file");
  if (fgetc(file) != 'P' || fgetc(file) != '6') fail(path, "not a binary PPM image");
  Photo photo = {.width = read_number(file)};
  photo.height = read_number(file);
  if (photo.width < 1 || photo.width > kLongestSide || photo.height < 1 || photo.height > kLongestSide)
    fail(path, "its size is out of range");
  if (read_number(file) != 255 || fgetc(file) == EOF) fail(path, "its samples are not bytes");
  const size_t bytes = (size_t)photo.width * photo.height * 3;
  photo.pixels = malloc(bytes);
  if (photo.pixels == NULL) fail(path, "out of memory");
  if (fread(photo.pixels, 1, bytes, file) != bytes) fail(path, "the file is truncated");
  fclose(file);
  return photo;
}

/// The mean of a square of pixels, from 0 to 1.
static float average(const Photo* photo, int channel, int top, int left, int side) {
  int sum = 0;
  for (int y = top; y < top + side; ++y) {
    for (int x = left; x < left + side; ++x) sum += photo->pixels[((size_t)y * photo->width + x) * 3 + channel];
  }
  return (float)sum / (float)(255 * side * side);
}

/// Scales the middle square of the photo to the network's size, with ImageNet's mean and deviation taken out.
static void prepare(const Photo* photo, float* image) {
  const float mean[] = {0.485f, 0.456f, 0.406f};
  const float deviation[] = {0.229f, 0.224f, 0.225f};
  const int square = photo->width < photo->height ? photo->width : photo->height;
  const int top = (photo->height - square) / 2;
  const int left = (photo->width - square) / 2;
  const int step = square > kSide ? square / kSide : 1;
  for (int channel = 0; channel < 3; ++channel) {
    for (int y = 0; y < kSide; ++y) {
      for (int x = 0; x < kSide; ++x) {
        const float value = average(photo, channel, top + y * square / kSide, left + x * square / kSide, step);
        *image++ = (value - mean[channel]) / deviation[channel];
      }
    }
  }
}

static void print_label(FILE* labels, int class) {
  char line[256] = "";
  rewind(labels);
  for (int i = 0; i <= class; ++i) {
    if (fgets(line, sizeof(line), labels) == NULL) fail("the labels", "there are too few lines");
  }
  printf("%.*s\n", (int)strcspn(line, "\r\n"), line);
}

static void print_guesses(float* logits, FILE* labels) {
  float largest = logits[0];
  for (int i = 0; i < RESNET18_OUT_LOGITS_COUNT; ++i) largest = fmaxf(largest, logits[i]);
  float total = 0;
  for (int i = 0; i < RESNET18_OUT_LOGITS_COUNT; ++i) total += expf(logits[i] - largest);
  for (int guess = 0; guess < kGuesses; ++guess) {
    int best = 0;
    for (int i = 0; i < RESNET18_OUT_LOGITS_COUNT; ++i) best = logits[i] > logits[best] ? i : best;
    printf("%6.2f%%  ", 100 * expf(logits[best] - largest) / total);
    print_label(labels, best);
    logits[best] = -INFINITY;
  }
  fflush(stdout);
}

int main(int argc, char** argv) {
  if (argc != 4) fail("usage", "classify resnet18.weights labels.txt PHOTO.ppm");
  HaganeSession* session = NULL;
  if (hagane_open(&resnet18_model, argv[1], NULL, &session) != HAGANE_OK) fail("the model", hagane_last_error());
  FILE* const labels = fopen(argv[2], "r");
  if (labels == NULL) fail(argv[2], "cannot open the file");

  static float image[RESNET18_IN_IMAGE_COUNT];
  static float logits[RESNET18_OUT_LOGITS_COUNT];
  const Photo photo = read_photo(argv[3]);
  prepare(&photo, image);
  if (resnet18_run(session, image, logits) != HAGANE_OK) fail("the model", hagane_last_error());
  print_guesses(logits, labels);

  free(photo.pixels);
  fclose(labels);
  hagane_close(session);
  return 0;
}
